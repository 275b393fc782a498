package tools

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/changeview"
)

// The bytes of text that each part of a result may take. Each has a share of its
// own, so that no amount of output crowds out the error.
const (
	maxStdout    = 8000
	maxStderr    = 3000
	maxDisplayed = 3000
	maxMain      = 4000
	maxTraceback = 3000
	maxEarlier   = 3000
	maxDenials   = 1000
)

// maxFileLines is about how many lines the changed files may take.
const maxFileLines = 30

// render tells a model what a call did. Plain output stands alone, and all else has a label.
func render(r *sable.Result, saver *saver) *Output {
	out := &Output{Result: r, IsError: r.Status != sable.StatusOK}
	var parts []string
	add := func(label, text string) {
		text = strings.TrimRight(text, "\n")
		if text != "" {
			parts = append(parts, label+text)
		}
	}
	var saved []string
	part := func(name, text string, limit int, total int64) string {
		shown, cut := fit(text, limit, total)
		if cut {
			saved = append(saved, saver.save(name, text, len(r.Truncated) == 0))
		}
		return shown
	}
	add("", part("stdout", r.Stdout, maxStdout, r.StdoutBytes))
	add("[stderr]\n", part("stderr", r.Stderr, maxStderr, r.StderrBytes))

	var displayed []string
	var main string
	for _, d := range r.Results {
		if text := out.show(d); d.Main {
			main = text
		} else {
			displayed = append(displayed, text)
		}
	}
	add("[displayed]\n", part("displayed text", strings.Join(displayed, "\n"), maxDisplayed, 0))
	main = part("result", main, maxMain, 0)
	if len(parts) == 0 {
		add("", main)
	} else {
		add("[result]\n", main)
	}

	if e := r.Error; e != nil {
		add("[error]\n", part("error", cmp.Or(e.Traceback, e.Name+": "+e.Value), maxTraceback, 0))
	}
	if out.IsError && (r.Error == nil || r.Status != sable.StatusError) {
		add("[status] ", strings.TrimSuffix(fmt.Sprintf("%s, exit code %d, %s", r.Status, r.ExitCode, r.Signal), ", "))
	}
	if len(parts) == 0 {
		add("", "(no output)")
	}
	add("", out.earlier(r.Earlier, part))
	add("[files]\n", strings.Join(changeview.Lines(r, maxFileLines), "\n"))
	add("[network]\n", denials(r))
	out.Note = sentences(saved...)
	add("[cut] ", sentences(cuts(r), out.Note))
	add("[hint] ", r.Hint)
	out.Text = strings.Join(parts, "\n")
	return out
}

// earlier returns the text of what was written outside any call, and attaches its images.
func (o *Output) earlier(e *sable.Earlier, part func(name, text string, limit int, total int64) string) string {
	if e == nil {
		return ""
	}
	short := sable.Earlier{
		Stdout: part("earlier stdout", e.Stdout, maxEarlier, e.StdoutBytes),
		Stderr: part("earlier stderr", e.Stderr, maxEarlier, e.StderrBytes),
	}
	if len(e.Results) == 0 {
		return short.Text()
	}
	var displayed []string
	for _, d := range e.Results {
		displayed = append(displayed, o.show(d))
	}
	return short.Text() + "[displayed earlier, outside any call]\n" + part("earlier displayed text", strings.Join(displayed, "\n"), maxEarlier, 0)
}

// fit drops colour codes, escapes text and cuts it to about limit bytes. total is the size of
// the stream that it came from, or 0.
func fit(text string, limit int, total int64) (shown string, cut bool) {
	const mark = 50
	cut = total > int64(len(text))
	text = termsafe.Unstyled(text)
	for keep := limit; ; keep /= 2 { // spelling out control characters makes text longer
		shown = termsafe.Text(lastRedraw(headtail.Shorten(text, keep, total)))
		if len(shown) <= limit+mark {
			return shown, cut || len(text) > keep
		}
	}
}

// lastRedraw keeps the last state of each line that is redrawn, as a progress bar is.
func lastRedraw(text string) string {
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
	if text := unseen(d); text != "" {
		return text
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

// denials gives each denied connection a line, up to maxDenials bytes, and counts the rest.
func denials(r *sable.Result) string {
	denied := slices.DeleteFunc(slices.Clone(r.Network), func(c sable.Connection) bool { return c.Allowed })
	var lines strings.Builder
	for i, c := range denied {
		if c.Port != nil {
			c.Host += fmt.Sprintf(":%d", *c.Port)
		}
		line := termsafe.Line("denied "+c.Host+": "+c.Reason, 300) + "\n"
		if lines.Len()+len(line) > maxDenials {
			return fmt.Sprintf("%s... and %d more", &lines, len(denied)-i)
		}
		lines.WriteString(line)
	}
	return lines.String()
}
