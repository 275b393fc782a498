// Package textfile reads text as editors and shells save it.
package textfile

import (
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// NewReader honours a byte order mark, as PowerShell and Notepad write one, and drops it. Text with none passes unchanged.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Decode is NewReader for a whole file.
func Decode[T string | []byte](data T) string {
	text, _, _ := transform.String(unicode.BOMOverride(transform.Nop), string(data)) // what is malformed is replaced
	return text
}

// WithLF ends each line with LF, where it ended with CRLF or a bare CR.
func WithLF(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
}
