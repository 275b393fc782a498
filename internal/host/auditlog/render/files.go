package render

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"

	udiff "github.com/aymanbagabas/go-udiff"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/host/changeview"
)

// side names contents that wait for the record of their change.
type side struct{ call, path, side string }

func (p *Printer) content(r *auditlog.Record, c records.Content) {
	p.sides[side{r.Call, exact(c.Path, c.PathRaw), c.Side}] = r
}

func (p *Printer) takeSide(key side) *auditlog.Record {
	defer delete(p.sides, key)
	return p.sides[key]
}

func (p *Printer) files(r *auditlog.Record, batch records.Files) {
	switch {
	case r.Call == "":
		p.heading(r, "files, outside any call")
	case len(p.running) > 1:
		p.heading(r, "files of %s", r.Call)
	default:
		p.heading(r, "files")
	}
	p.optional("incomplete", batch.Error)
	for _, file := range batch.Files {
		file.Path = exact(file.Path, file.PathRaw)
		var notes []string
		if file.Link != "" {
			notes = append(notes, "a link to "+file.Link)
		} else if file.Change != "deleted" {
			notes = append(notes, bytesize.Format(file.Size))
		}
		if file.SHA256 != "" {
			notes = append(notes, "sha256 "+file.SHA256)
		}
		if file.Flag != "" {
			notes = append(notes, "flagged "+file.Flag)
		}
		if len(notes) == 0 {
			p.detail("%s %s", file.Change, file.Path)
		} else {
			p.detail("%s %s (%s)", file.Change, file.Path, strings.Join(notes, ", "))
		}
		p.diff(r.Call, &file)
	}
}

func (p *Printer) commits(r *auditlog.Record, made records.Commits) {
	p.heading(r, "commits in %s", made.Checkout)
	for _, c := range made.Commits {
		p.detail("%s %s: %s", c.ID[:min(len(c.ID), 12)], c.Action, c.Subject)
	}
	if made.More > 0 {
		p.detail("(and %d more)", made.More)
	}
}

// fileSummary follows a list of changes that is too long to take in at a glance.
func (p *Printer) fileSummary(result *sable.Result) {
	const maxLines = 30
	if len(result.Files) <= maxLines {
		return
	}
	for _, line := range changeview.Lines(result, maxLines) {
		p.detail("files: %s", line)
	}
}

func (p *Printer) diff(call string, file *records.File) {
	d := Compare(file, p.takeSide(side{call, file.Path, records.Before}), p.takeSide(side{call, file.Path, records.After}))
	for _, note := range d.Notes {
		p.detail("(%s)", note)
	}
	p.quote([]byte(d.Whole + d.Hunks))
}

// Diff is what is known of a change to a file's contents. Its texts are not yet escaped.
type Diff struct {
	Notes []string `json:"notes,omitempty"`
	Hunks string   `json:"hunks,omitempty"`
	Whole string   `json:"whole,omitempty"` // the new contents, if the old are not known
}

// NoteBinary is the note of a Diff whose contents are not text.
const NoteBinary = "binary; `sable audit export` has the bytes"

// Compare takes the content records of a change. One that was not kept is nil.
func Compare(file *records.File, before, after *auditlog.Record) (d Diff) {
	var was, is []byte
	if before != nil {
		was = before.Data
	}
	if after != nil {
		is = after.Data
		if file.SHA256 != "" && file.SHA256 != fmt.Sprintf("%x", sha256.Sum256(is)) {
			d.Notes = append(d.Notes, "it changed again before its contents were read")
		}
	}
	switch {
	case file.NotKept != "":
		d.Notes = append(d.Notes, "its contents were not kept: "+file.NotKept)
	case before == nil && after == nil:
	case isBinary(was) || isBinary(is):
		d.Notes = append(d.Notes, NoteBinary)
	case before == nil && file.Change == "modified":
		d.Notes, d.Whole = append(d.Notes, "its earlier contents were not kept; these are the new"), string(is)
	default:
		// The caller names the file, so the diff's two labels are dropped.
		d.Hunks = strings.TrimPrefix(udiff.Unified("a", "b", string(was), string(is)), "--- a\n+++ b\n")
	}
	return d
}

func isBinary(data []byte) bool { return !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 }
