package packages

import (
	"bytes"
	"fmt"
	"io"
	"strings"

	"github.com/sable/sable/internal/base/termsafe"
)

// What is shown of an installer's output, which is an install script's too.
const (
	maxLine     = 300
	maxProgress = 5000 // lines
	maxFailure  = 3000 // bytes
)

// Transcript shows an installer's progress as it comes, and keeps its last errors. pip and npm
// give the cause of a failure only as text, and this is the one place that reads it.
// Its writers must not be used at the same time.
type Transcript struct {
	progress    io.Writer
	shown       int
	out, err    lineWriter
	errorLines  []string
	kept        int
	unreachable bool
}

// NewTranscript returns one that writes whole lines to progress.
func NewTranscript(progress io.Writer) *Transcript {
	t := &Transcript{progress: progress}
	t.out.each, t.err.each = t.show, t.keepError
	return t
}

// Stdout takes the installer's standard output.
func (t *Transcript) Stdout() io.Writer { return &t.out }

// Stderr takes its standard error.
func (t *Transcript) Stderr() io.Writer { return &t.err }

func (t *Transcript) show(line string) {
	t.unreachable = t.unreachable || connectionFault().MatchString(line)
	t.shown++
	if t.shown <= maxProgress {
		fmt.Fprintf(t.progress, "  %s\n", line)
	}
}

var connectionFault = pattern(`connection broken by|Could not fetch URL|^npm (error|ERR!) code (ECONN|ETIMEDOUT|EAI_AGAIN|E50|.*CERT|.*VERIFY)`)

func (t *Transcript) keepError(line string) {
	if rest, ok := strings.CutPrefix(line, "npm http "); ok { // npm has no other sign of progress
		t.show(rest)
		return
	}
	t.unreachable = t.unreachable || connectionFault().MatchString(line)
	t.errorLines = append(t.errorLines, line)
	t.kept += len(line) + 2
	for t.kept > maxFailure {
		t.kept -= len(t.errorLines[0]) + 2
		t.errorLines = t.errorLines[1:]
	}
}

// Failure returns the end of what the installer said on its standard error.
func (t *Transcript) Failure() string {
	t.err.flush()
	return strings.Join(t.errorLines, "\n")
}

// Unreachable reports whether the installer spoke of a connection that failed.
func (t *Transcript) Unreachable() bool { return t.unreachable }

// OutOfSpace reports whether its last errors speak of a full disk.
func (t *Transcript) OutOfSpace() bool {
	return strings.Contains(t.Failure(), "No space left on device") || strings.Contains(t.Failure(), "ENOSPC")
}

// lineWriter passes on each line that is not blank, escaped and cut to length.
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
		w.each(termsafe.Line(line, maxLine))
	}
	w.line = w.line[:0]
}
