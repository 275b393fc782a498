package auditlog

import (
	"strings"
	"testing"
	"time"
)

func bulky(n int) Entry {
	e := run(n)[1]
	e.Data = make([]byte, 20_000)
	return e
}

func TestPruneByAge(t *testing.T) {
	dir := newLog(t, 2)
	early := checkpoint(dir)
	addRuns(t, dir, 2, 700) // more than one step's worth
	boundary, cut := checkpoint(dir), time.Now()
	addRuns(t, dir, 700, 702)

	if got := must(Prune(dir, Retention{Before: cut})); got.Records != 2100 || got.BytesAfter > 100_000 {
		t.Errorf("%+v", got)
	}
	want := Report{Records: 7, First: 2101, Last: 2107, Pruned: 2100, Checkpoints: 1, Outdated: 1}
	if got := verified(t, dir, early, boundary); got != want {
		t.Errorf("%+v", got)
	}
	if got := must(VerifyExport(strings.NewReader(export(dir, Filter{})), trust(dir, early, boundary))); got != want {
		t.Errorf("export: %+v", got)
	}
	if note := records(dir, Filter{Kind: KindPruned}); len(note) != 1 || !strings.Contains(string(note[0].Body), `"through":2100`) {
		t.Errorf("the prune is noted as %v", note)
	}
	if got := must(Prune(dir, Retention{Before: cut})); got.Records != 0 || verified(t, dir).Last != 2107 {
		t.Errorf("again: %+v", got)
	}

	posing := copyLog(t, dir)
	edit(t, posing, "DELETE FROM records WHERE seq = 2101")
	_, err := verify(posing)
	wantBroken(t, err, 2101, "removed")

	must(Prune(dir, Retention{MaxBytes: 1}))
	addRuns(t, dir, 702, 703)
	if got := verified(t, dir); got.Records != 4 {
		t.Errorf("after pruning all: %+v", got)
	}
}

func TestPruneBySizeBesideAWriter(t *testing.T) {
	dir := newDir(t)
	w := NewWriter(dir)
	defer w.Close()
	for n := range 500 {
		check(t, w.Append(bulky(n)).Wait())
	}
	written := make(chan error)
	go func() {
		var err error
		for n := 0; n < 20 && err == nil; n++ {
			err = w.Append(run(1000 + n)...).Wait()
		}
		written <- err
	}()
	const limit = 3 << 20
	must(Prune(dir, Retention{MaxBytes: limit + 1<<20}))
	check(t, <-written)
	if got := must(Prune(dir, Retention{MaxBytes: limit})); got.BytesAfter > limit || got.BytesAfter < limit*8/10 {
		t.Errorf("%+v", got)
	}
	check(t, w.Append(run(0)...).Wait())
	verified(t, dir)
	if got := records(dir, Filter{Kind: KindResult}); len(got) != 21 {
		t.Errorf("%d results are left", len(got))
	}
}

func TestPruneDoesNotCoverUpTampering(t *testing.T) {
	dir := newLog(t, 3)
	edit(t, dir, "UPDATE records SET time = 1 WHERE seq < 5")
	keep := Retention{Before: time.Unix(1, 0)}
	_, err := Prune(dir, keep)
	wantBroken(t, err, 1, "edited")

	keep.Unverified = true
	must(Prune(dir, keep))
	if got := verified(t, dir); got.First != 5 || !strings.Contains(export(dir, Filter{}), `"unverified":true`) {
		t.Errorf("%+v", got)
	}
}
