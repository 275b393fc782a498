package console

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/host/auditlog/render"
	"github.com/sable/sable/internal/host/review/gitpatch"
	"github.com/sable/sable/internal/server/httpx"
)

// difference is a change to a file's contents, whether from the log or from a host folder.
type difference struct {
	render.Diff
	Before *picture `json:"before,omitempty"`
	After  *picture `json:"after,omitempty"`
}

type picture struct {
	Type string `json:"type"`
	Data []byte `json:"data_base64"`
}

// pictureOf returns nil unless a file is one that the page can show.
func pictureOf(name string, data []byte) *picture {
	switch kind := http.DetectContentType(data); {
	case kind == "image/png", kind == "image/jpeg", kind == "image/gif", kind == "image/webp":
		return &picture{kind, data}
	case strings.EqualFold(path.Ext(name), ".svg") && bytes.Contains(data, []byte("<svg")):
		return &picture{"image/svg+xml", data}
	}
	return nil
}

// diff compares the content records "before" and "after", for the change that is
// number "file" in "record", or for the transfer that it is.
func (c *Console) diff(log *auditlog.Reader, r *Request) (any, error) {
	s, err := c.sandboxLog(log, r)
	if err != nil {
		return nil, err
	}
	change, err1 := s.named(r, "record")
	before, err2 := s.named(r, "before")
	after, err3 := s.named(r, "after")
	n, err4 := httpx.Number(r.Query, "file", 0)
	if err := cmp.Or(err1, err2, err3, err4); err != nil {
		return nil, err
	}
	var batch records.Files
	if change != nil && change.Kind == records.KindTransfer {
		batch.Files = make([]records.File, 1)
		err = json.Unmarshal(change.Body, &batch.Files[0]) // the fields that matter have the same names
	} else if change != nil {
		err = json.Unmarshal(change.Body, &batch)
	}
	if err != nil || n >= int64(len(batch.Files)) {
		return nil, api.InvalidRequest.Errorf("that record has no such change; load the timeline again")
	}
	file := &batch.Files[n]
	d := &difference{Diff: render.Compare(file, before, after)}
	if before != nil {
		d.Before = pictureOf(file.Path, before.Data)
	}
	if after != nil {
		d.After = pictureOf(file.Path, after.Data)
	}
	if d.Before != nil || d.After != nil {
		d.Notes = slices.DeleteFunc(d.Notes, func(note string) bool { return note == render.NoteBinary })
	}
	return d, nil
}

// compare fills in d from the two versions of a file in a host folder. One that does not exist is nil.
func (d *difference) compare(name string, old, now *gitpatch.Side) (err error) {
	var data [2][]byte
	for i, side := range []*gitpatch.Side{old, now} {
		if side == nil {
			continue
		}
		if side.Content.Size() > gitpatch.MaxText {
			d.Notes = append(d.Notes, "it is larger than "+bytesize.Format(gitpatch.MaxText)+", so it is not compared")
			return nil
		}
		if data[i], err = io.ReadAll(side.Content); err != nil {
			return err
		}
	}
	if old != nil && now != nil && old.Mode != now.Mode {
		d.Notes = append(d.Notes, "its mode goes from "+old.Mode.String()+" to "+now.Mode.String())
	} else if old == nil && now != nil && now.Mode&0o111 != 0 {
		d.Notes = append(d.Notes, "it is executable")
	}
	// A script can start as a picture does, so whatever has lines shows them too.
	d.Before, d.After = pictureOf(name, data[0]), pictureOf(name, data[1])
	var text bool
	if d.Hunks, text = gitpatch.Hunks(string(data[0]), string(data[1])); !text && d.Before == nil && d.After == nil {
		d.Notes = append(d.Notes, "it is binary, and no picture")
	}
	return nil
}
