package termsafe

import "testing"

func TestEscapes(t *testing.T) {
	const hostile = "日本\x1b[2J\u202e\u009b\xff\r\n\tz"
	if got, want := Text(hostile), `日本\x1b[2J\u202e\u009b\xff\r`+"\n\tz"; got != want {
		t.Errorf("Text = %q, want %q", got, want)
	}
	if got, want := Line("a\nbcdef", 5), `a\nb…`; got != want {
		t.Errorf("Line = %q, want %q", got, want)
	}
}
