package audit

import (
	"context"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/auditbody"
)

// files records a batch of changes, each after its contents if those are kept.
// The trail is not locked while the sandbox is read.
func (t *trail) files(ctx context.Context, e *sable.Event) error {
	body := auditbody.Files{Files: []auditbody.File{}, Error: message(e.Err)}
	for _, change := range e.Files {
		file := auditbody.File{FileChange: change, PathRaw: auditbody.Raw(change.Path)}
		if t.contents != nil {
			if err := t.keepSides(ctx, e, &file); err != nil {
				return err
			}
		}
		body.Files = append(body.Files, file)
	}
	return t.queue(entry(e, auditbody.KindFiles, body, nil))
}

func (t *trail) keepSides(ctx context.Context, e *sable.Event, file *auditbody.File) error {
	var after []byte
	// A flagged entry with no hash is a folder.
	if file.Change != "deleted" && file.Link == "" && (file.Flag == "" || file.SHA256 != "") {
		var err error
		after, err = t.contents.fetch(ctx, e, file.Path, file.Size)
		file.NotKept = prefix(message(err), previewBytes)
	}
	if before := t.contents.swap(file.Path, after); file.Change != "created" {
		if err := t.keep(e, file.Path, auditbody.Before, before); err != nil {
			return err
		}
	}
	return t.keep(e, file.Path, auditbody.After, after)
}

func (t *trail) keep(e *sable.Event, path, side string, data []byte) error {
	if data == nil {
		return nil
	}
	return t.queue(entry(e, auditbody.KindContent, auditbody.Content{Path: path, PathRaw: auditbody.Raw(path), Side: side}, data))
}

// transfer records a file call, after what it wrote if contents are kept.
func (t *trail) transfer(ctx context.Context, e *sable.Event) error {
	body := auditbody.Transfer{Transfer: *e.Transfer, PathRaw: auditbody.Raw(e.Transfer.Path), ToRaw: auditbody.Raw(e.Transfer.To), Error: message(e.Err)}
	if t.contents != nil && body.Op == "write" && e.Err == nil {
		written, err := t.contents.fetch(ctx, e, body.Path, body.Size)
		body.NotKept = prefix(message(err), previewBytes)
		if !t.contents.called.Load() {
			t.contents.swap(body.Path, written)
		}
		_ = t.keep(e, body.Path, auditbody.After, written) // it stays queued, so the flush below decides
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(entry(e, auditbody.KindTransfer, body, nil))
	return t.flush()
}
