package gitpatch

import (
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/aymanbagabas/go-udiff/lcs"
)

// context is how many unchanged lines surround a change.
const context = 3

// hunks returns the unified difference of two texts.
func hunks(old, now string) string {
	a, b := slices.Collect(strings.Lines(old)), slices.Collect(strings.Lines(now))
	var out strings.Builder
	write := func(mark string, lines []string) {
		for _, line := range lines {
			out.WriteString(mark + line)
			if !strings.HasSuffix(line, "\n") {
				out.WriteString("\n\\ No newline at end of file\n")
			}
		}
	}
	for all := edits(a, b); len(all) > 0; {
		n := 1
		for n < len(all) && all[n].Start-all[n-1].End <= 2*context {
			n++
		}
		first, last := all[0], all[n-1]
		lead, trail := min(first.Start, context), min(len(a)-last.End, context)
		at := first.Start - lead
		fmt.Fprintf(&out, "@@ -%s +%s @@\n", span(at, last.End+trail), span(first.ReplStart-lead, last.ReplEnd+trail))
		for _, e := range all[:n] {
			write(" ", a[at:e.Start])
			write("-", a[e.Start:e.End])
			write("+", b[e.ReplStart:e.ReplEnd])
			at = e.End
		}
		write(" ", a[at:at+trail])
		all = all[n:]
	}
	return out.String()
}

func span(start, end int) string {
	switch end - start {
	case 0:
		return fmt.Sprintf("%d,0", start)
	case 1:
		return fmt.Sprint(end)
	}
	return fmt.Sprintf("%d,%d", start+1, end-start)
}

// edits compares the stretches between anchors. Over a whole file, lcs gives up
// after a hundred differences and calls the rest one change.
func edits(a, b []string) (all []lcs.Diff) {
	x, y := 0, 0
	for _, next := range append(anchors(a, b), anchor{len(a), len(b)}) {
		if from, to := a[x:next.a], b[y:next.b]; !slices.Equal(from, to) {
			for _, d := range lcs.DiffLines(from, to) {
				all = append(all, lcs.Diff{Start: x + d.Start, End: x + d.End, ReplStart: y + d.ReplStart, ReplEnd: y + d.ReplEnd})
			}
		}
		x, y = next.a+1, next.b+1
	}
	return all
}

// anchor is a line that each text has once, by its two numbers.
type anchor struct{ a, b int }

// anchors returns the longest series of them that is in order in both texts.
func anchors(a, b []string) []anchor {
	type tally struct{ inA, inB, atB int }
	tallies := make(map[string]tally, len(a))
	for _, line := range a {
		tallies[line] = tally{inA: tallies[line].inA + 1}
	}
	for i, line := range b {
		if t := tallies[line]; t.inA == 1 {
			tallies[line] = tally{1, t.inB + 1, i}
		}
	}
	type link struct {
		anchor
		before *link
	}
	var ends []*link // of the best series of each length
	for i, line := range a {
		t := tallies[line]
		if t.inB != 1 {
			continue
		}
		next, n := &link{anchor: anchor{i, t.atB}}, sort.Search(len(ends), func(n int) bool { return ends[n].b > t.atB })
		if n > 0 {
			next.before = ends[n-1]
		}
		ends = slices.Replace(ends, n, min(n+1, len(ends)), next)
	}
	series := make([]anchor, len(ends))
	if len(ends) > 0 {
		for i, l := len(ends)-1, ends[len(ends)-1]; l != nil; i, l = i-1, l.before {
			series[i] = l.anchor
		}
	}
	return series
}
