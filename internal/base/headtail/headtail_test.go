package headtail

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

var mark = regexp.MustCompile(`\n\[\.\.\. \d+ bytes cut \.\.\.\]\n`)

func TestBothEndsAreKeptWhole(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var text strings.Builder
		for range random.IntN(60) {
			text.WriteRune([]rune("aé€😀")[random.IntN(4)])
		}
		all, limit := text.String(), 1+random.IntN(80)
		b, taken, roomy := New(limit), "", New(1000)
		for rest := all; rest != ""; {
			n := 1 + random.IntN(len(rest))
			fmt.Fprint(b, rest[:n])
			fmt.Fprint(roomy, rest[:n])
			piece := roomy.Take()
			taken, rest = taken+string(piece), rest[n:]
			if !utf8.Valid(piece) {
				t.Fatalf("Take split a character: %q", piece)
			}
		}
		kept, total, cut := b.Bytes()
		if taken != all || total != int64(len(all)) || cut != (len(all) > limit) || !utf8.Valid(kept) || !cut && string(kept) != all {
			t.Fatalf("%q under %d: got %q, %d, %v; took %q", all, limit, kept, total, cut, taken)
		}
		if ends := mark.Split(string(kept), 2); cut {
			size := len(ends[0]) + len(ends[1])
			if !strings.HasPrefix(all, ends[0]) || !strings.HasSuffix(all, ends[1]) || size > limit || size < limit-6 ||
				!strings.Contains(string(kept), fmt.Sprintf(" %d bytes", len(all)-size)) {
				t.Fatalf("%q under %d: got %q", all, limit, kept)
			}
		}
	}
}

func TestMemoryStaysFlat(t *testing.T) {
	b, chunk := New(1000), make([]byte, 4096)
	for range 10_000 {
		_, _ = b.Write(chunk)
	}
	if held := cap(b.head) + cap(b.tail); held > 4*len(chunk) {
		t.Errorf("%d bytes are held", held)
	}
}
