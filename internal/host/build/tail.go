package build

import (
	"strings"

	"github.com/sable/sable/internal/base/termsafe"
)

const tailBytes, tailLines = 2 << 10, 12

// tail keeps the end of a step's output.
type tail struct{ kept []byte }

func (t *tail) Write(p []byte) (int, error) {
	t.kept = append(t.kept, p[max(len(p)-tailBytes, 0):]...)
	t.kept = t.kept[max(len(t.kept)-tailBytes, 0):]
	return len(p), nil
}

// endsLine reports whether what follows would start a line of its own.
func (t *tail) endsLine() bool { return len(t.kept) == 0 || t.kept[len(t.kept)-1] == '\n' }

// lines returns the last lines as plain text.
func (t *tail) lines() string {
	lines := strings.FieldsFunc(termsafe.Unstyled(string(t.kept)), func(r rune) bool { return r == '\n' || r == '\r' })
	return termsafe.Text(strings.Join(lines[max(len(lines)-tailLines, 0):], "\n"))
}
