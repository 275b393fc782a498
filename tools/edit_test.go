package tools

import (
	"bufio"
	"flag"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"
)

func utf16LE(text string) string {
	encoded := []byte("\xff\xfe")
	for _, unit := range utf16.Encode([]rune(text)) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

func TestEditsKeepTheRestOfTheFile(t *testing.T) {
	for name, c := range map[string]struct {
		file string
		edit
		want string
	}{
		"LF":                      {"a\nb\nc\n", edit{"b", "x\ny", false}, "a\nx\ny\nc\n"},
		"CRLF":                    {"a\r\nb\r\nc\r\n", edit{"a\nb\n", "a\nx\nb\n", false}, "a\r\nx\r\nb\r\nc\r\n"},
		"a line added to CRLF":    {"a\r\nb", edit{"b", "b\nc", false}, "a\r\nb\r\nc"},
		"a match starts at CRLF":  {"a\r\nb\r\n", edit{"\nb", "", false}, "a\r\n"},
		"CRLF typed in part":      {"a\r\nb\r\n", edit{"a\r\nb", "a\nx\r\nb", false}, "a\r\nx\r\nb\r\n"},
		"CRLF typed for LF":       {"a\nb\n", edit{"a\r\nb", "a\r\nx", false}, "a\nx\n"},
		"a line copied with CR":   {"a\r\nb\r\n", edit{"a\r", "x\r", false}, "x\r\nb\r\n"},
		"line ends on purpose":    {"a\r\nb\r\n", edit{"\r\n", "\n", true}, "a\nb\n"},
		"mixed":                   {"a\nb\r\nc\nd\r\n", edit{"a\nb\nc\n", "new\na\nb\nc\n", false}, "new\na\nb\r\nc\nd\r\n"},
		"mixed, all":              {"x\ny\r\nx\r\nx", edit{"x", "1\n2", true}, "1\n2\ny\r\n1\r\n2\r\n1\r\n2"},
		"bare CRs":                {"a\rb\r", edit{`a\rb`, `a\rx\rb`, false}, "a\rx\rb\r"},
		"no final newline":        {"a\r\nb", edit{"a\nb\n", "a\nc\n", false}, "a\r\nc"},
		"a final newline added":   {"a", edit{"a", "a\n", false}, "a\n"},
		"all that overlap":        {"aaaaa", edit{"aa", "b", true}, "bba"},
		"a BOM":                   {"\ufeffa\n", edit{"a\n", "é\n", false}, "\ufeffé\n"},
		"a BOM that was copied":   {"\ufeffa\n", edit{"\ufeffa", "b", false}, "\ufeffb\n"},
		"UTF-16":                  {utf16LE("é😀\r\nb\r\n"), edit{"😀\nb", "世\n界", false}, utf16LE("é世\r\n界\r\n")},
		"UTF-16, big end first":   {"\xfe\xff\x00a\x00\n", edit{"a", "é", false}, "\xfe\xff\x00\xe9\x00\n"},
		"UTF-32":                  {"\xff\xfe\x00\x00a\x00\x00\x00", edit{"a", "b", false}, "\xff\xfe\x00\x00b\x00\x00\x00"},
		"Latin-1":                 {"caf\xe9 9\n", edit{"9", "8", true}, "caf\xe9 8\n"},
		"Latin-1 as it was shown": {"caf\xe9 1\n", edit{`caf\xe9 1`, `caf\xe9 2 \x41`, false}, "caf\xe9 2 \\x41\n"},
		"a stray byte in UTF-8":   {"éé \xff a", edit{"a", "ü", false}, "éé \xff ü"},
		"an escape as text":       {"\x1b \\x1b", edit{`\x1b`, "E", false}, "\x1b E"},
	} {
		if got, _, err := c.apply([]byte(c.file)); err != nil || string(got) != c.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, c.want)
		}
	}
}

func TestEditsThatDoNotFitSayWhy(t *testing.T) {
	for _, c := range []struct {
		file string
		edit
		want string
	}{
		{"a\nb\na\r\nb\n", edit{"a\nb", "c", false}, "2 matches, at lines 1, 3; add the lines"},
		{"aaa", edit{"aa", "b", false}, "2 matches"},
		{strings.Repeat("a\n", 99), edit{"a", "b", false}, "99 matches, at lines 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, ...;"},
		{"}\nif x {\n\tgo(1)\n}\nend\n", edit{"if x {\n    go(1)\n}", "", false}, "starts at line 2:\nif x {\n\tgo(1)\n}"},
		{"x = 2\n", edit{"x = 1", "x = 2", false}, "already holds new_text"},
		{"a\n", edit{"a\n\n", "b", false}, "no match"},
		{"ab b", edit{"b\n", "c\n", false}, "no match"},
		{"caf\xe9", edit{"café", "tea", false}, "no match"},
		{"caf\xe9 a", edit{" a", " à", false}, "not UTF-8"},
		{"a\x00b\x00", edit{"ab", "c", false}, "binary"},
		{"\xff\xfea\x00\x00\xd8", edit{"a", "b", false}, "not valid in the encoding"},
		{strings.Repeat("a", 1<<10), edit{"a", strings.Repeat("b", 1<<20), true}, "grow past 32MiB"},
	} {
		if got, _, err := c.apply([]byte(c.file)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.50q: got %.50q, %v; want %q", c.file, got, err, c.want)
		}
	}
}

func TestAnEditOfACRLFFileIsThatOfItsLFTwin(t *testing.T) {
	_ = flag.Set("rapid.seed", "1")
	text := rapid.StringOfN(rapid.RuneFrom([]rune("ab\n")), 1, 12, -1)
	crlf := strings.NewReplacer("\n", "\r\n")
	rapid.Check(t, func(t *rapid.T) {
		file, old, replacement := text.Draw(t, "file")+"\n", text.Draw(t, "old"), text.Draw(t, "new")
		if old == replacement {
			return
		}
		got, found, err := edit{old, replacement, true}.apply([]byte(crlf.Replace(file)))
		if want := crlf.Replace(strings.ReplaceAll(file, old, replacement)); found.count != strings.Count(file, old) || err == nil && string(got) != want {
			t.Fatalf("got %q with %d matches, %v; want %q", got, found.count, err, want)
		}
	})
}

func TestLinesOfAFile(t *testing.T) {
	long := strings.Repeat("é", maxFileText)
	for _, c := range []struct {
		file          string
		offset, limit int64
		want          string // the end of the text, or of the error
	}{
		{"a\r\nb", 0, 0, "a\r\nb"},
		{"a\nb\nc\n", 2, 1, "b\n[lines 2-2 of 3]"},
		{"a\nb\nc", 2, 9, "b\nc\n[lines 2-3 of 3]"},
		{"a\n\n", 2, 0, "\n[lines 2-2 of 2]"},
		{"a\nb\n", 3, 0, "the file ends at line 2; give an offset up to that"},
		{utf16LE("é\r\nb\r\n"), 0, 1, "é\r\n[lines 1-1 of 2]"},
		{strings.Repeat("123456789\n", 3000), 0, 0, "\n[lines 1-2048 of 3000; no more fit, so go on with offset 2049]"},
		{"a\n" + long + "\nb\n", 0, 0, "a\n[lines 1-1 of 3; no more fit, so go on with offset 2]"},
		{"a\nx" + long + "\nb\n", 2, 0, "éé\n[lines 2-2 of 3; line 2 is cut, and has 40962 bytes: read the rest of it with code; no more fit, so go on with offset 3]"},
		{"a\n" + long + "\nb\n", 3, 0, "b\n[lines 3-3 of 3]"},
	} {
		out, err := view(strings.NewReader(c.file), c.offset, c.limit)
		if err != nil {
			out = &Output{Text: err.Error()}
		}
		if !strings.HasSuffix(out.Text, c.want) || len(out.Text) > maxFileText+200 {
			t.Errorf("%.20q from %d: got %d bytes that end with %q, want %q", c.file, c.offset, len(out.Text), out.Text[max(len(out.Text)-200, 0):], c.want)
		}
	}
	file := strings.Repeat("a\n", 100)
	if got, err := showLines(bufio.NewReader(strings.NewReader(file)), 1, 1, 20); got != "a\n[lines 1-1 of at least 10]" {
		t.Errorf("a file too large to count gave %q, %v", got, err)
	}
	if got, err := showLines(bufio.NewReader(strings.NewReader(file)), 50, 1, 20); err == nil || !strings.Contains(err.Error(), "too large") {
		t.Errorf("a line too far in gave %q, %v", got, err)
	}
}
