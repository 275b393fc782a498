package auditlog

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"
)

// watched returns a monitor that has read the whole log, and will not again unless it is told to.
func watched(t *testing.T, dir string) *Monitor {
	m := NewMonitor(dir)
	t.Cleanup(m.Close)
	if s := m.Standing(t.Context(), false); !s.Current || s.Whole.IsZero() {
		t.Fatalf("got %+v", s)
	}
	m.due = time.Now().Add(time.Hour)
	return m
}

func TestAMonitorFollowsTheLog(t *testing.T) {
	dir := newLog(t, 3)
	m := watched(t, dir)
	whole := m.standing.Whole
	follows := func() {
		t.Helper()
		if s := m.Standing(t.Context(), false); !s.Current || s.Whole != whole || s.Report != verified(t, dir) {
			t.Fatalf("got %+v, want %+v", s, verified(t, dir))
		}
	}
	follows()
	addRuns(t, dir, 3, 5)
	follows()
	addRuns(t, dir, 5, 7)
	must(Prune(dir, Retention{Before: time.Now()})) // beyond all that it has seen
	follows()

	check(t, os.Rename(dir, dir+"-aside"))
	if s := m.Standing(t.Context(), false); !errors.Is(s.Err, ErrNoLog) || s.Current {
		t.Fatalf("with no log: %+v", s)
	}
	addRuns(t, dir, 0, 1)
	if s := m.Standing(t.Context(), false); !s.Current || s.Report.Last != 3 || !s.Whole.After(whole) {
		t.Fatalf("with a new log: %+v", s)
	}
}

func TestAMonitorFindsFaults(t *testing.T) {
	for name, c := range map[string]struct {
		edit   string
		whole  bool // only a check of the whole log can see it
		seq    int64
		reason string
	}{
		"a new record edited":   {"UPDATE records SET body = '{}' WHERE seq = 11", false, 11, "edited"},
		"a new record removed":  {"DELETE FROM records WHERE seq = 10", false, 10, "removed"},
		"the tail cut":          {"DELETE FROM records WHERE seq = 12", false, 12, "removed"},
		"an old record removed": {"DELETE FROM records WHERE seq = 2", true, 2, "removed"},
		"an index narrowed":     {"DROP INDEX by_sandbox; CREATE INDEX by_sandbox ON records (sandbox) WHERE seq <> 2", true, 0, "indexes"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := newLog(t, 3)
			m := watched(t, dir)
			addRuns(t, dir, 3, 4)
			edited := time.Now()
			edit(t, dir, c.edit)
			if s := m.Standing(t.Context(), false); !s.Whole.Before(edited) || c.whole != (s.Err == nil) {
				t.Fatalf("got %+v", s)
			}
			for _, again := range []bool{c.whole, false, true} {
				s := m.Standing(t.Context(), again)
				wantBroken(t, s.Err, c.seq, c.reason)
				if s.Current {
					t.Error("a broken log is current")
				}
			}
		})
	}
}

func TestAMonitorSeesARollback(t *testing.T) {
	dir := newLog(t, 2)
	old := checkpoint(dir)
	addRuns(t, dir, 2, 3)
	m := watched(t, dir)
	edit(t, dir, "DELETE FROM records WHERE seq > 6; UPDATE head SET checkpoint = ?", old.String())
	verified(t, dir)
	wantBroken(t, m.Standing(t.Context(), false).Err, 7, "removed")
	addRuns(t, dir, 8, 12)
	wantBroken(t, m.Standing(t.Context(), true).Err, 9, "rewritten")
}

func TestADoubtStandsUntilTheWholeLogPasses(t *testing.T) {
	m := watched(t, newLog(t, 1))
	m.Doubt(&Broken{2, reasonEdited})
	wantBroken(t, m.Standing(t.Context(), false).Err, 2, "edited")
	check(t, m.Standing(t.Context(), true).Err)
}

func TestAMonitorClaimsNothingThatItHasNotChecked(t *testing.T) {
	m := watched(t, newLog(t, 1))
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	m.running = make(chan struct{}) // a check that takes its time
	if s := m.Standing(impatient, false); s.Current {
		t.Errorf("behind a slow check: %+v", s)
	}
	m = NewMonitor(m.dir)
	m.Close()
	if s := m.Standing(t.Context(), false); s.Current || !s.Whole.IsZero() || !errors.Is(s.Err, context.Canceled) {
		t.Errorf("after a check that was given up: %+v", s)
	}
}
