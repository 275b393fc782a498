package audit

import (
	"context"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/auditlog/records"
)

// files records a batch of changes, each after its contents if those are kept.
// The trail is not locked while the sandbox is read.
func (t *trail) files(ctx context.Context, e *sable.Event) error {
	body := records.Files{Files: []records.File{}, Error: message(e.Err)}
	for _, change := range e.Files {
		file := records.File{FileChange: change, PathRaw: records.Raw(change.Path)}
		if t.contents != nil {
			if err := t.keepSides(ctx, e, &file); err != nil {
				return err
			}
		}
		body.Files = append(body.Files, file)
	}
	err := t.queue(entry(e, records.KindFiles, body, nil))
	if err == nil {
		t.commits(ctx, e)
	}
	return err
}

func (t *trail) keepSides(ctx context.Context, e *sable.Event, file *records.File) error {
	var after []byte
	// A flagged entry with no hash is a folder.
	if file.Change != "deleted" && file.Link == "" && (file.Flag == "" || file.SHA256 != "") {
		var err error
		after, err = t.contents.fetch(ctx, e, file.Path, file.Size)
		file.NotKept = prefix(message(err), previewBytes)
	}
	if before := t.contents.swap(file.Path, after); file.Change != "created" {
		if err := t.keep(e, file.Path, records.Before, before); err != nil {
			return err
		}
	}
	return t.keep(e, file.Path, records.After, after)
}

func (t *trail) keep(e *sable.Event, path, side string, data []byte) error {
	if data == nil {
		return nil
	}
	return t.queue(entry(e, records.KindContent, records.Content{Path: path, PathRaw: records.Raw(path), Side: side}, data))
}

// transfer records a file call, after what it wrote if contents are kept.
func (t *trail) transfer(ctx context.Context, e *sable.Event) error {
	body := records.Transfer{Transfer: *e.Transfer, PathRaw: records.Raw(e.Transfer.Path), ToRaw: records.Raw(e.Transfer.To), Error: message(e.Err)}
	if t.contents != nil && body.Op == "write" && e.Err == nil {
		written, err := t.contents.fetch(ctx, e, body.Path, body.Size)
		body.NotKept = prefix(message(err), previewBytes)
		if !t.contents.called.Load() {
			t.contents.swap(body.Path, written)
		}
		_ = t.keep(e, body.Path, records.After, written) // it stays queued, so the flush below decides
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(entry(e, records.KindTransfer, body, nil))
	return t.flush()
}
