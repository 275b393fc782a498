package egress

import (
	"encoding/hex"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func maskInPieces(m *masks, text string, size int) string {
	var out []byte
	stream := &masker{masks: m}
	for piece := range slices.Chunk([]byte(text), size) {
		out = append(out, stream.feed(piece, false)...)
	}
	return string(append(out, stream.feed(nil, true)...))
}

func TestMaskingDoesNotDependOnHowAReplyIsSplit(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[ab]{4,6}`).Draw(t, "secret")
		text := strings.Join(rapid.SliceOf(rapid.SampledFrom([]string{"a", "b", "c", secret})).Draw(t, "text"), "")
		want := []byte(text)
		for i := range text {
			if strings.HasPrefix(text[i:], secret) {
				copy(want[i:], strings.Repeat("*", len(secret)))
			}
		}
		if got := maskInPieces(newMasks(needlesFor(secret)), text, rapid.IntRange(1, 9).Draw(t, "size")); got != string(want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestAnySecretIsMaskedInAnyEncoding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := rapid.StringMatching(`[!-~]([ -~]|[\\%&+"é😀]){11,40}[!-~]`).Draw(t, "secret")
		name := rapid.SampledFrom(slices.Sorted(maps.Keys(encodings))).Draw(t, "encoding")
		text := encodings[name](secret)
		got := maskInPieces(newMasks(needlesFor(secret)), "("+text+")", rapid.IntRange(1, 9).Draw(t, "size"))
		if len(got) != len(text)+len("()") || len(strings.Trim(shown(got), "(), ")) > 2*significantPlaces {
			t.Fatalf("%q became %q", text, got)
		}
	})
}

func TestEachCharacterMayHaveItsOwnEscape(t *testing.T) {
	m := newMasks(needlesFor(awkward))
	rapid.Check(t, func(t *rapid.T) {
		var text string
		for _, r := range awkward {
			text += encodings[rapid.SampledFrom([]string{"plain", "JSON, all", "JSON, slashes", "query", "URL, all", "HTML, hex"}).Draw(t, "as")](string(r))
		}
		if got := maskInPieces(m, text, rapid.IntRange(1, 9).Draw(t, "size")); shown(got) != "" {
			t.Fatalf("%q became %q", text, got)
		}
	})
}

func TestAnOrdinaryLineIsNotHeldBack(t *testing.T) {
	stream := &masker{masks: newMasks(needlesFor(value))}
	for c := ' '; c <= '~'; c++ {
		for _, format := range []string{"step _\n", "step _\r\n", `{"a":"_"}` + "\n", "data: " + strings.Repeat("x", 40) + "_\n\n"} {
			line := strings.Replace(format, "_", string(c), 1)
			if got := string(stream.feed([]byte(line), false)); got != line {
				t.Fatalf("%q became %q", line, got)
			}
		}
	}
	if len(stream.raw) > 4*wrappedLine {
		t.Errorf("%d bytes are kept", len(stream.raw))
	}
}

func TestWrappedBase64IsHeldAcrossALineEnd(t *testing.T) {
	m := newMasks(needlesFor(value))
	for lead := 40; lead < 60; lead++ {
		text := wrap(toBase64(strings.Repeat("x", lead)+value), 76, "\r\n")
		// The digit that the secret shares with what comes before may have gone on.
		if got, whole := maskInPieces(m, text, 1), m.text(text); strings.Count(got, "*") < strings.Count(whole, "*")-1 || whole == text {
			t.Errorf("got %q in pieces, and %q whole", got, whole)
		}
	}
}

func TestACutReplyDoesNotEndInMostOfASecret(t *testing.T) {
	src := io.MultiReader(strings.NewReader("key "+value[:len(value)-1]), iotest.ErrReader(io.ErrUnexpectedEOF))
	if got, err := io.ReadAll(&maskReader{src: src, masker: masker{masks: newMasks(needlesFor(value))}}); err == nil || string(got) != "key " {
		t.Errorf("got %q, %v", got, err)
	}
}

func BenchmarkMask(b *testing.B) {
	noise := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	m := newMasks(needlesFor("ghp_R4nd0mT0k3nOfTheUsualLength123456789"))
	for name, text := range map[string]string{
		"binary": string(noise), "base64": toBase64(string(noise)), "hex": hex.EncodeToString(noise),
		"JSON":    strings.Repeat(`{"id":12345,"url":"https://api.example.com/repos?page=2&q=a%20b","body":"A line of \"text\".\nAnd more."},`, 10000),
		"escapes": strings.Repeat(`\`, 1<<20),
	} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				_, _ = io.Copy(io.Discard, &maskReader{src: strings.NewReader(text), masker: masker{masks: m}})
			}
		})
	}
}
