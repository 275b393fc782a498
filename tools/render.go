package tools

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/inert"
)

// The bytes of text that each part of a result may take. Each has a share of its
// own, so that no amount of output crowds out the error.
const (
	maxStdout    = 8000
	maxStderr    = 3000
	maxDisplayed = 3000
	maxMain      = 4000
	maxTraceback = 3000
	maxList      = 1000
)

// render tells a model what a call did. Plain output stands alone, and all else has a label.
func render(r *sable.Result) *Output {
	out := &Output{Result: r, IsError: r.Status != sable.StatusOK}
	var parts []string
	add := func(label, text string) {
		if text = strings.TrimRight(text, "\n"); text != "" {
			parts = append(parts, label+text)
		}
	}
	add("", fit(r.Stdout, maxStdout, r.StdoutBytes))
	add("[stderr]\n", fit(r.Stderr, maxStderr, r.StderrBytes))

	var displayed []string
	var main string
	for _, d := range r.Results {
		if text := out.show(d); d.Main {
			main = text
		} else {
			displayed = append(displayed, text)
		}
	}
	if slices.Contains(r.Truncated, "results") {
		displayed = append(displayed, "(some values were cut or left out, being too large or too many)")
	}
	add("[displayed]\n", fit(strings.Join(displayed, "\n"), maxDisplayed, 0))
	if main = fit(main, maxMain, 0); len(parts) == 0 {
		add("", main)
	} else {
		add("[result]\n", main)
	}

	if e := r.Error; e != nil {
		add("[error]\n", fit(cmp.Or(e.Traceback, e.Name+": "+e.Value), maxTraceback, 0))
	}
	if out.IsError && (r.Error == nil || r.Status != sable.StatusError) {
		add("[status] ", strings.TrimSuffix(fmt.Sprintf("%s, exit code %d, %s", r.Status, r.ExitCode, r.Signal), ", "))
	}
	if len(parts) == 0 {
		add("", "(no output)")
	}
	add("[files]\n", changes(r))
	add("[network]\n", denials(r))
	add("[hint] ", r.Hint)
	out.Text = strings.Join(parts, "\n")
	return out
}

// fit makes text inert and at most about limit bytes long. total is the size of
// the stream that it came from, or 0.
func fit(text string, limit int, total int64) string {
	const mark = 50
	for keep := limit; ; keep /= 2 { // spelling out control characters makes text longer
		shown := inert.Text(settle(capture.Shorten(text, keep, total)))
		if len(shown) <= limit+mark {
			return shown
		}
	}
}

// settle keeps the last state of each line that is redrawn, as a progress bar is.
func settle(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		line = strings.TrimRight(line, "\r")
		lines[i] = line[strings.LastIndexByte(line, '\r')+1:]
	}
	return strings.Join(lines, "\n")
}

// show attaches a displayed value's image, if it has one, and returns its text.
func (o *Output) show(d sable.Display) string {
	for _, mime := range []string{"image/png", "image/jpeg"} {
		if raw, ok := d.Data[mime]; ok {
			var data []byte
			_ = json.Unmarshal(raw, &data) // attach describes what is not an image
			return o.attach(data)
		}
	}
	formats := slices.Sorted(maps.Keys(d.Data))
	var markdown, plain string
	if json.Unmarshal(d.Data["text/markdown"], &markdown) == nil && markdown != "" {
		return markdown
	}
	// An object that has only a rich form has Python's default repr as its plain one.
	if json.Unmarshal(d.Data["text/plain"], &plain) == nil && (len(formats) == 1 || !strings.HasPrefix(plain, "<") || !strings.Contains(plain, " object")) {
		return plain
	}
	for _, mime := range []string{"text/latex", "application/json", "text/html"} {
		if raw, ok := d.Data[mime]; ok {
			text := string(raw)
			_ = json.Unmarshal(raw, &text) // any other JSON stands as it is
			return text
		}
	}
	return strings.TrimSpace(plain + " (a value in " + strings.Join(formats, ", ") + ")")
}

func changes(r *sable.Result) string {
	return list(r.Files, maxList, func(f sable.FileChange) string {
		line := f.Change + " " + inert.Line(f.Path, 200)
		if f.SHA256 != "" {
			line += fmt.Sprintf(" (%d bytes)", f.Size)
		}
		return line
	})
}

func denials(r *sable.Result) string {
	denied := slices.DeleteFunc(slices.Clone(r.Network), func(c sable.Connection) bool { return c.Allowed })
	return list(denied, maxList, func(c sable.Connection) string {
		host := c.Host
		if c.Port != nil {
			host += fmt.Sprintf(":%d", *c.Port)
		}
		return inert.Line("denied "+host+": "+c.Reason, 300)
	})
}

// list gives each item a line, up to limit bytes, and counts the rest.
func list[T any](items []T, limit int, line func(T) string) string {
	var lines []string
	for i, item := range items {
		text := line(item)
		if limit -= len(text) + 1; limit < 0 {
			lines = append(lines, fmt.Sprintf("... and %d more", len(items)-i))
			break
		}
		lines = append(lines, text)
	}
	return strings.Join(lines, "\n")
}
