// Package inert makes text from a sandbox safe to show on a terminal.
package inert

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text spells out every control character, direction override and invalid
// byte in s, other than newline and tab.
func Text(s string) string { return escape(s, "\n\t") }

// Line is Text for a single line of at most limit characters.
func Line(s string, limit int) string {
	s = escape(s, "")
	if utf8.RuneCountInString(s) > limit {
		return string([]rune(s)[:max(limit-1, 0)]) + "…"
	}
	return s
}

// LastLine is Line for the last line of a log.
func LastLine(log string, limit int) string {
	log = strings.TrimSpace(log)
	return Line(log[strings.LastIndexByte(log, '\n')+1:], limit)
}

func escape(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, s[0])
		case strings.ContainsRune(keep, r) || !unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(fmt.Sprintf("%+q", r), "'"))
		}
		s = s[size:]
	}
	return b.String()
}
