package auditlog

import (
	"cmp"
	"errors"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// Each filter is compared with a scan, on a log whose clock stalls and jumps back.
func TestFiltersAndPaging(t *testing.T) {
	start, ticks := time.Unix(1_800_000_000, 0), 0
	swap(t, &now, func() time.Time { ticks++; return start.Add(time.Duration(ticks/4%20) * time.Second) })
	dir := newLog(t, 30)
	w := NewWriter(dir)
	w.Append(run(30)[:2]...)
	w.Append(run(31)[0], Entry{Kind: "closed", Sandbox: "sb1", Body: []byte("{}")})
	check(t, w.Close())
	all, status := records(dir, Filter{}), map[string]string{}
	for _, r := range all {
		if r.Call != "" {
			status[r.Call] = cmp.Or(r.Status, Unfinished)
		}
	}
	reader := must(OpenReader(dir))
	defer reader.Close()

	rapid.Check(t, func(t *rapid.T) {
		pick := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "label") }
		when := func() time.Time {
			if rapid.Bool().Draw(t, "unset") {
				return time.Time{}
			}
			return start.Add(time.Duration(rapid.IntRange(0, 20).Draw(t, "second")) * time.Second)
		}
		f := Filter{Tenant: pick("", "acme"), Sandbox: pick("", "", "sb1", "sb15"), Status: pick("", "ok", "error", Unfinished), Since: when(), Until: when()}
		var want, wantCalls []*Record
		for _, r := range all {
			if cmp.Or(f.Tenant, r.Tenant) == r.Tenant && cmp.Or(f.Sandbox, r.Sandbox) == r.Sandbox && cmp.Or(f.Status, status[r.Call]) == status[r.Call] &&
				!r.Time.Before(f.Since) && (f.Until.IsZero() || r.Time.Before(f.Until)) {
				want = append(want, r)
				if r.Kind == KindResult || r.Kind == KindCall && status[r.Call] == Unfinished {
					wantCalls = append(wantCalls, r)
				}
			}
		}
		same := func(a, b *Record) bool { return a.Seq == b.Seq }
		if got := records(dir, f); !slices.EqualFunc(got, want, same) {
			t.Fatalf("got %d records, want %d", len(got), len(want))
		}

		slices.SortFunc(wantCalls, func(a, b *Record) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.Seq, a.Seq)) })
		var got []*Record
		for before, size := int64(0), rapid.IntRange(1, 9).Draw(t, "page"); ; {
			page := must(reader.Calls(f, before, size))
			for _, c := range page {
				got, before = append(got, c.Last()), c.Last().Seq
				if c.Start.Kind != KindCall || c.Start.Call != c.Last().Call {
					t.Fatalf("%+v starts with %+v", c.Last(), c.Start)
				}
			}
			if len(page) < size {
				break
			}
		}
		if !slices.EqualFunc(got, wantCalls, same) {
			t.Fatalf("got %d calls, want %d", len(got), len(wantCalls))
		}
	})
}

func TestFind(t *testing.T) {
	r := must(OpenReader(newLog(t, 24)))
	defer r.Close()
	for prefix, want := range map[string]Filter{"call7": {Call: "call7."}, "call1.": {Call: "call1."}, "sb1": {Sandbox: "sb1"}} {
		if got := must(r.Find(prefix)); got != want {
			t.Errorf("%s: %+v", prefix, got)
		}
	}
	_, err := r.Find("call1")
	wantError(t, err, "more than one")
	_, err = r.Find("%")
	wantError(t, err, "no call or sandbox")
	if _, err := OpenReader(newDir(t)); !errors.Is(err, ErrNoLog) {
		t.Errorf("no log: %v", err)
	}
}
