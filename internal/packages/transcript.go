package packages

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/sable/sable/internal/inert"
)

// What is shown of an installer's output, which is an install script's too.
const (
	maxLine     = 300
	maxProgress = 5000 // lines
	maxFailure  = 3000 // bytes
)

// Transcript shows an installer's progress as it comes, and keeps its last complaints.
// Its writers must not be used at the same time.
type Transcript struct {
	progress    io.Writer
	shown       int
	out, err    lineWriter
	complaints  []string
	kept        int
	unreachable bool
}

// NewTranscript returns one that writes whole lines to progress.
func NewTranscript(progress io.Writer) *Transcript {
	t := &Transcript{progress: progress}
	t.out.each, t.err.each = t.show, t.complain
	return t
}

// Stdout takes the installer's standard output.
func (t *Transcript) Stdout() io.Writer { return &t.out }

// Stderr takes its standard error.
func (t *Transcript) Stderr() io.Writer { return &t.err }

func (t *Transcript) show(line string) {
	t.unreachable = t.unreachable || connectionFault().MatchString(line)
	if t.shown++; t.shown <= maxProgress {
		fmt.Fprintf(t.progress, "  %s\n", line)
	}
}

var connectionFault = pattern(`connection broken by|Could not fetch URL|^npm (error|ERR!) code (ECONN|ETIMEDOUT|EAI_AGAIN|E50|.*CERT|.*VERIFY)`)

func (t *Transcript) complain(line string) {
	if rest, ok := strings.CutPrefix(line, "npm http "); ok { // npm has no other sign of progress
		t.show(rest)
		return
	}
	t.unreachable = t.unreachable || connectionFault().MatchString(line)
	for t.complaints, t.kept = append(t.complaints, line), t.kept+len(line)+2; t.kept > maxFailure; t.complaints = t.complaints[1:] {
		t.kept -= len(t.complaints[0]) + 2
	}
}

// Failure returns the end of what the installer said on its standard error.
func (t *Transcript) Failure() string {
	t.err.flush()
	return strings.Join(t.complaints, "\n")
}

// Unreachable reports whether the installer spoke of a connection that failed.
func (t *Transcript) Unreachable() bool { return t.unreachable }

// lineWriter passes on each line that is not blank, inert and cut to length.
type lineWriter struct {
	each func(string)
	line []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		w.line = append(w.line, piece[:min(len(piece), 4*maxLine-len(w.line))]...)
		if bytes.HasSuffix(piece, []byte("\n")) {
			w.flush()
		}
	}
	return len(p), nil
}

func (w *lineWriter) flush() {
	if line := strings.TrimSpace(string(w.line)); line != "" {
		w.each(inert.Line(line, maxLine))
	}
	w.line = w.line[:0]
}
