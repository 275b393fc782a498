package termsafe

import (
	"bytes"
	"io"
	"strings"
	"unicode/utf8"
)

const (
	esc = 0x1b
	// maxSequence bounds a sequence that may pass, and so what is held back between writes.
	maxSequence = 128

	hideCursor = "\x1b[?25l"
	showCursor = "\x1b[?25h"
	plainStyle = "\x1b[0m"
)

// Terminal passes a stream on to a terminal. It lets text, colours and progress bars
// through, and spells out every other control as Text does.
//
// A sequence is written whole or not at all, so two streams that share a terminal cannot
// make one between them. Of any other sequence only the controls are spelled out: without
// them, the rest is plain text, however long it is and whether or not it ends.
//
// A Terminal is not safe for concurrent use.
type Terminal struct {
	w            io.Writer
	held         []byte // the start of a sequence or a character
	out          []byte // kept only for its memory
	styled       bool
	cursorHidden bool
}

// NewTerminal returns a Terminal that writes to w. Call Finish at the stream's end.
func NewTerminal(w io.Writer) *Terminal { return &Terminal{w: w} }

func (t *Terminal) Write(p []byte) (int, error) {
	rest := p
	if len(t.held) > 0 {
		rest = append(t.held, p...)
	}
	t.out = t.out[:0]
	for len(rest) > 0 {
		n := t.take(rest)
		if n == 0 {
			break
		}
		rest = rest[n:]
	}
	t.held = bytes.Clone(rest)
	if len(t.out) > 0 {
		if _, err := t.w.Write(t.out); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// Finish spells out what is held back, and undoes a colour or a hidden cursor that the stream left.
func (t *Terminal) Finish() error {
	last := Text(string(t.held))
	if t.styled {
		last += plainStyle
	}
	if t.cursorHidden {
		last += showCursor
	}
	*t = Terminal{w: t.w}
	if last == "" {
		return nil
	}
	_, err := io.WriteString(t.w, last)
	return err
}

// take adds the first character or sequence of b to the output. It returns
// how many bytes that took, or 0 if more are needed to judge it.
func (t *Terminal) take(b []byte) int {
	switch c := b[0]; {
	case ' ' <= c && c <= '~', c == '\n', c == '\r', c == '\t', c == '\b':
		t.out = append(t.out, c)
		return 1
	case c == esc:
		n, whole := sequenceAt(b)
		if !whole {
			return 0
		}
		if t.admit(string(b[:n])) {
			t.out = append(t.out, b[:n]...)
			return n
		}
	case !utf8.FullRune(b):
		return 0
	}
	_, size := utf8.DecodeRune(b)
	t.out = appendRune(t.out, string(b[:size]))
	return size
}

// sequenceAt measures the sequence that starts b, as far as it could be one that is admitted.
func sequenceAt(b []byte) (n int, whole bool) {
	switch {
	case len(b) < 2:
		return 0, false
	case b[1] == '(':
		return 3, len(b) >= 3
	case b[1] != '[':
		return 2, true
	}
	for n = 2; n < len(b); n++ {
		if isParameter := '0' <= b[n] && b[n] <= '?'; !isParameter || n+1 == maxSequence {
			return n + 1, true
		}
	}
	return 0, false
}

// admit is the allow-list. It notes what Finish has to undo.
func (t *Terminal) admit(sequence string) bool {
	switch sequence {
	case hideCursor, showCursor:
		t.cursorHidden = sequence == hideCursor
		return true
	case "\x1b7", "\x1b8", "\x1b[s", "\x1b[u": // save and restore the cursor
		return true
	case "\x1b[J", "\x1b[0J": // erase from the cursor down
		return true
	case "\x1b(B": // the usual character set, which `tput sgr0` selects
		return true
	}
	body, ok := strings.CutPrefix(sequence, "\x1b[")
	if !ok {
		return false
	}
	parameters, final := body[:len(body)-1], body[len(body)-1]
	switch final {
	case 'm': // colours and styles
		if strings.Trim(parameters, "0123456789;:") != "" {
			return false
		}
		t.styled = strings.Trim(parameters, "0") != ""
		return true
	case 'A', 'B', 'C', 'D', 'E', 'F', 'G', 'K': // move by lines and columns; erase in the line
		return strings.Trim(parameters, "0123456789") == ""
	}
	return false
}
