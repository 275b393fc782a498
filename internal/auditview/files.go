package auditview

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"
	"unicode/utf8"

	udiff "github.com/aymanbagabas/go-udiff"

	"github.com/sable/sable/internal/auditbody"
	"github.com/sable/sable/internal/auditlog"
)

// side names contents that wait for the record of their change.
type side struct{ call, path, side string }

func (p *Printer) content(r *auditlog.Record, c auditbody.Content) {
	p.sides[side{r.Call, exact(c.Path, c.PathRaw), c.Side}] = r.Data
}

func (p *Printer) takeSide(key side) (data []byte, ok bool) {
	data, ok = p.sides[key]
	delete(p.sides, key)
	return data, ok
}

func (p *Printer) files(r *auditlog.Record, batch auditbody.Files) {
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
			notes = append(notes, size(file.Size))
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

func (p *Printer) diff(call string, file *auditbody.File) {
	before, hasBefore := p.takeSide(side{call, file.Path, auditbody.Before})
	after, hasAfter := p.takeSide(side{call, file.Path, auditbody.After})
	if hasAfter && file.SHA256 != "" && file.SHA256 != fmt.Sprintf("%x", sha256.Sum256(after)) {
		p.detail("(it changed again before its contents were read)")
	}
	switch {
	case file.NotKept != "":
		p.detail("(its contents were not kept: %s)", file.NotKept)
	case !hasBefore && !hasAfter:
	case isBinary(before) || isBinary(after):
		p.detail("(binary; `sable audit export` has the bytes)")
	case !hasBefore && file.Change == "modified":
		p.detail("(its earlier contents were not kept; these are the new)")
		p.quote(after)
	default:
		// The line above names the file, so the diff's two labels are dropped.
		hunks := strings.TrimPrefix(udiff.Unified("a", "b", string(before), string(after)), "--- a\n+++ b\n")
		p.quote([]byte(hunks))
	}
}

func isBinary(data []byte) bool { return !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 }
