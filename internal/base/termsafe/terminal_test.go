package termsafe

import (
	"flag"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func show(text string, pieceSize int) string {
	var screen strings.Builder
	t := NewTerminal(&screen)
	for piece := range slices.Chunk([]byte(text), pieceSize) {
		_, _ = t.Write(piece)
	}
	_ = t.Finish()
	return screen.String()
}

func TestTerminal(t *testing.T) {
	const kept = "é€😀\t\b\x1b[1;38:2::1:2:3mred\x1b(B\x1b[m\r\x1b[2K\x1b[?25l\x1b[3A\x1b[1G\x1b[J\x1b7\x1b8\x1b[?25h\n"
	for text, want := range map[string]string{
		kept:                        kept,
		"\x1b]52;c;aGk=\a":          `\x1b]52;c;aGk=\a`,
		"\x1b]0;title\x1b\\":        `\x1b]0;title\x1b\`,
		"\x1bP$qm\x1b_G\x1b^\x1bX":  `\x1bP$qm\x1b_G\x1b^\x1bX`,
		"\x1b[6n\x1b[c\x1b[21t\x05": `\x1b[6n\x1b[c\x1b[21t\x05`,
		"\x1b[?1049h\x1b[?25;1000l": `\x1b[?1049h\x1b[?25;1000l`,
		"\x1b[>4;2m\x1b[?4m\x1b[?u": `\x1b[>4;2m\x1b[?4m\x1b[?u`,
		"\x1b[2J\x1b[3J\x1bc\x1b(0": `\x1b[2J\x1b[3J\x1bc\x1b(0`,
		"\x9b6n\u009d0;x\u009c\x0e": `\x9b6n\u009d0;x\u009c\x0e`,
		"\x1b[\n6n\x1b\x1b[K":       "\\x1b[\n6n\\x1b\x1b[K",
		"\x1b[31":                   `\x1b[31`,
		"\xe2\x82":                  `\xe2\x82`,
		"\x1b[8m\x1b[?25lleft":      "\x1b[8m\x1b[?25lleft\x1b[0m\x1b[?25h",
	} {
		for size := 1; size <= len(text); size++ {
			if got := show(text, size); got != want {
				t.Errorf("%q in pieces of %d: got %q, want %q", text, size, got, want)
			}
		}
	}
}

func TestTerminalHoldsLittleBack(t *testing.T) {
	for _, start := range []string{"\x1b[", "\x1b]0;", "\x1bP"} {
		var screen strings.Builder
		terminal := NewTerminal(&screen)
		_, _ = terminal.Write([]byte(start))
		for sent := 1; sent < 1000; sent++ {
			_, _ = terminal.Write([]byte("1"))
			if sent-screen.Len() > maxSequence {
				t.Fatalf("after %q, %d of %d bytes are shown", start, screen.Len(), sent)
			}
		}
	}
}

func TestTwoStreamsMakeNoSequenceBetweenThem(t *testing.T) {
	admitted := regexp.MustCompile(`\x1b(\[[0-9;:]*m|\[[0-9]*[A-GK]|\[0?J|\[[su]|\[\?25[hl]|[78]|\(B)|[\r\x08]`)
	parts := []string{"\x1b", "[", "]", "?", "25", "6", ";", "n", "m", "l", "K", "(", "\xc2", "\x9b", "\a", "\r", "é"}
	_ = flag.Set("rapid.seed", "1")
	rapid.Check(t, func(t *rapid.T) {
		var screen strings.Builder
		streams := []*Terminal{NewTerminal(&screen), NewTerminal(&screen)}
		for _, part := range rapid.SliceOfN(rapid.SampledFrom(parts), 20, 200).Draw(t, "parts") {
			_, _ = streams[rapid.IntRange(0, 1).Draw(t, "stream")].Write([]byte(part))
		}
		_, _ = streams[0].Finish(), streams[1].Finish()
		if rest := admitted.ReplaceAllString(screen.String(), ""); Text(rest) != rest {
			t.Fatalf("the terminal got %q", screen.String())
		}
	})
}
