// Package termsafe makes text from a sandbox safe to show on a terminal.
package termsafe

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

// Error returns err with its text passed through Line. It still matches all that err does.
func Error(err error, limit int) error {
	if err == nil {
		return nil
	}
	return escapedError{err, limit}
}

type escapedError struct {
	cause error
	limit int
}

func (e escapedError) Error() string { return Line(e.cause.Error(), e.limit) }
func (e escapedError) Unwrap() error { return e.cause }

// Message is Line for an error's text, whose cause and remedy come last. It cuts the middle.
func Message(s string, limit int) string {
	runes := []rune(escape(s, ""))
	if len(runes) <= limit {
		return string(runes)
	}
	head := limit / 2
	return string(runes[:head]) + "…" + string(runes[len(runes)-(limit-head-1):])
}

// LastLine is Line for the last line of a log.
func LastLine(log string, limit int) string {
	log = strings.TrimSpace(log)
	return Line(log[strings.LastIndexByte(log, '\n')+1:], limit)
}

func escape(s, keep string) string {
	var b []byte
	for len(s) > 0 {
		_, size := utf8.DecodeRuneInString(s)
		if strings.Contains(keep, s[:size]) {
			b = append(b, s[:size]...)
		} else {
			b = appendRune(b, s[:size])
		}
		s = s[size:]
	}
	return string(b)
}

// appendRune adds one character or invalid byte to b, spelled out if it could act.
func appendRune(b []byte, char string) []byte {
	switch r, size := utf8.DecodeRuneInString(char); {
	case r == utf8.RuneError && size == 1:
		return fmt.Appendf(b, `\x%02x`, char[0])
	case unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp):
		return append(b, strings.Trim(fmt.Sprintf("%+q", r), "'")...)
	}
	return append(b, char...)
}
