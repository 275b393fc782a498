package auditlog

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"modernc.org/sqlite"
	"pgregory.net/rapid"
)

// Browse is compared with Calls, in windows so small that pages end in every way, on a clock that stalls and jumps back.
func TestBrowseMissesNothing(t *testing.T) {
	start, ticks := time.Unix(1_800_000_000, 0), 0
	swap(t, &now, func() time.Time { ticks++; return start.Add(time.Duration(ticks/7%9) * time.Microsecond) })
	swap(t, &windowEntries, 0)
	swap(t, &windowsPerPage, 0)
	dir := newLog(t, 30)
	w := NewWriter(dir)
	w.Append(run(30)[0], run(31)[0])
	check(t, w.Close())
	r := must(OpenReader(dir))
	defer r.Close()
	var lister Lister

	rapid.Check(t, func(t *rapid.T) {
		windowEntries, windowsPerPage = rapid.IntRange(1, 30).Draw(t, "window"), rapid.IntRange(1, 3).Draw(t, "windows")
		pick := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "label") }
		when := func() time.Time {
			if n := rapid.IntRange(-9, 9).Draw(t, "moment"); n >= 0 {
				return start.Add(time.Duration(n) * time.Microsecond)
			}
			return time.Time{}
		}
		f := Filter{Tenant: pick("", "acme"), Status: pick("", "", "ok", "error", Unfinished), Since: when(), Until: when()}
		var want, got []*Record
		if f.Status == "" && rapid.Bool().Draw(t, "of a kind") {
			f.Kind = "stream"
			want = records(dir, f)
			slices.SortFunc(want, func(a, b *Record) int { return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(b.Seq, a.Seq)) })
		} else {
			for _, c := range must(r.Calls(f, 0, 100)) {
				want = append(want, c.Last())
			}
		}
		for at, limit := new(Cursor), rapid.IntRange(1, 9).Draw(t, "page"); at != nil; {
			had := len(got)
			at = must(lister.Browse(r, f, *at, limit, func(c Call) { got = append(got, c.Last()) }))
			if len(got)-had > limit {
				t.Fatalf("a page has %d rows", len(got)-had)
			}
		}
		if !slices.EqualFunc(got, want, func(a, b *Record) bool { return a.Seq == b.Seq }) {
			t.Fatalf("got %d rows, want %d", len(got), len(want))
		}
	})
}

func TestAListerKeepsUpWithUnfinishedCalls(t *testing.T) {
	var lister Lister
	after := func(dir, want string, entries ...Entry) {
		t.Helper()
		w := NewWriter(dir)
		check(t, errors.Join(w.Append(entries...).Wait(), w.Close()))
		var got []string
		must(reading(dir, func(r *Reader) (*Cursor, error) {
			return lister.Browse(r, Filter{Status: Unfinished}, Cursor{}, 9, func(c Call) { got = append(got, c.Start.Call) })
		}))
		if strings.Join(got, "") != want {
			t.Errorf("got %q, want %s", got, want)
		}
	}
	dir := newDir(t)
	after(dir, "")
	after(dir, "call1.", run(0)[0], run(1)[0], run(1)[1], run(0)[2])
	after(dir, "call2.call1.", run(2)[0])
	after(dir, "call2.", append(run(3), run(1)[2])...)
	another := newDir(t)
	after(another, "call9.", slices.Concat(run(9)[:1], run(4), run(5), run(6), run(7))...)
}

func listings() (all []Filter) {
	for _, tenant := range []string{"", "acme"} {
		for _, f := range []Filter{{}, {Status: "ok"}, {Status: "killed"}, {Status: Unfinished}, {Kind: "opened"}} {
			f.Tenant = tenant
			all = append(all, f)
			f.Since, f.Until = time.UnixMicro(100), time.UnixMicro(2000)
			all = append(all, f)
		}
	}
	return all
}

// The log keeps no statistics, so SQLite plans alike for any number of records.
func TestQueryPlansNeitherScanNorSortTheLog(t *testing.T) {
	r := must(OpenReader(newLog(t, 1)))
	defer r.Close()
	plan := func(query string, args []any, want string) {
		t.Helper()
		var steps []string
		check(t, r.c.each("EXPLAIN QUERY PLAN "+query, args, func(rows *sql.Rows) error {
			var id, parent, cost int
			var step string
			err := rows.Scan(&id, &parent, &cost, &step)
			// The outer query of a listing sorts the one page that its list holds.
			sorts := strings.Contains(step, "B-TREE FOR ORDER BY") && (parent != 0 || !strings.Contains(query, "IN (SELECT"))
			// The list of unfinished calls is no part of the log, and may be scanned and sorted.
			listed := strings.Contains(query, amongSeqs)
			scans := strings.HasPrefix(step, "SCAN") && !strings.Contains(step, "json_each") && !strings.Contains(step, "subquery")
			steps = append(steps, step)
			if sorts && !listed || scans {
				t.Errorf("%s\nhas the step %s", query, step)
			}
			return err
		}))
		if all := strings.Join(steps, "\n"); !strings.Contains(all, want) {
			t.Errorf("%s\ndoes not use %s:\n%s", query, want, all)
		}
	}
	for _, f := range listings() {
		at := Cursor{time.UnixMicro(1000), 7}
		f, _, err := r.window(f, at)
		check(t, err)
		bounds := "time<?)"
		if !f.Since.IsZero() {
			bounds = "time>? AND time<?)"
		}
		index := "by_time (" + bounds
		if f.Tenant != "" {
			index = "by_tenant (tenant=? AND " + bounds
		}
		floor, args := f.floorQuery()
		plan(floor, args, "COVERING INDEX "+index)
		if f.Status == Unfinished {
			index = "json_each"
		} else if f.Status != "" {
			index = "COVERING INDEX by_status (status=? AND " + bounds
		}
		q := f.browseQuery(at, "[1]")
		plan(q.newest(), append(q.args, 50), index)
	}
	plan(stillUnfinished, []any{"[1]", 1}, "PRIMARY KEY (rowid>?)")
	plan(timelineQuery, []any{"sb0", 1}, "by_sandbox (sandbox=? AND rowid>?)")
	plan(backQuery, []any{"sb0", 1}, "by_sandbox (sandbox=? AND rowid<?)")
	plan(startQuery, []any{"call0."}, "by_call (call=? AND kind=?)")
	plan(seekQuery("call"), []any{"a", "b"}, "by_call (call>? AND call<?)")
	plan(seekQuery("sandbox"), []any{"a", "b"}, "by_sandbox (sandbox>? AND sandbox<?)")
}

// Work is counted in the database pages that SQLite asks for, which does not depend on the machine.
func TestAPagesWorkDoesNotGrowWithTheLog(t *testing.T) {
	swap(t, &windowEntries, 100)
	swap(t, &windowsPerPage, 4)
	work := func(size int) map[string]int {
		dir := newLog(t, 0)
		edit(t, dir, `WITH RECURSIVE n(i) AS (SELECT 3 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
			INSERT INTO records SELECT i, i, CASE i % 3 WHEN 0 THEN 'call' WHEN 1 THEN 'stream' ELSE 'result' END,
			'acme', 'one', format('c%06d', i / 3), iif(i % 3 = 2, 'ok', ''), x'', x'', '{}', NULL FROM n`, size+2)
		r := must(OpenReader(dir))
		defer r.Close()
		pages := map[string]int{}
		count := func(what string, err error) {
			check(t, err)
			check(t, r.c.sql.Raw(func(driver any) error {
				for _, op := range []sqlite.DBStatusOp{sqlite.DBStatusCacheHit, sqlite.DBStatusCacheMiss} {
					n, _, _ := driver.(sqlite.DBStatus).Status(op, true)
					pages[what] += n
				}
				return nil
			}))
		}
		var lister Lister
		_, err := lister.unfinished(r.c)
		count("the first pass", err)
		delete(pages, "the first pass") // the one thing that does grow
		for _, f := range listings() {
			for _, at := range []int{0, 1500} {
				var cursor Cursor
				if at > 0 {
					cursor = Cursor{time.UnixMicro(int64(at)), int64(at)}
				}
				_, err := lister.Browse(r, f, cursor, 10, func(Call) {})
				count(fmt.Sprintf("%+v from %d", f, at), err)
			}
		}
		n := 0
		count("a timeline", r.Timeline("one", int64(size/2), func(*Record) bool { n++; return n < 200 }))
		count("going back", r.Back("one", 0, func(int64, string, int) bool { n--; return n > 0 }))
		_, err = r.Matches("acme", "c000")
		count("a search", err)
		return pages
	}
	small, large := work(3000), work(30_000)
	for what, pages := range large {
		if pages == 0 || pages > 2*small[what] { // a deeper tree takes a few more
			t.Errorf("%s took %d pages, and %d in a log a tenth the size", what, pages, small[what])
		}
	}
}
