package auditlog

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func wantBroken(t *testing.T, err error, seq int64, reason string) {
	t.Helper()
	if b, ok := errors.AsType[*Broken](err); !ok || b.Seq != seq || !strings.Contains(b.Reason, reason) {
		t.Fatalf("got %v, want record %d broken with %q", err, seq, reason)
	}
}

// run returns the three records of run n. Odd runs belong to acme, and every third fails.
func run(n int) []Entry {
	e := Entry{Sandbox: fmt.Sprintf("sb%d", n/2), Call: fmt.Sprintf("call%d.", n), Body: must(Marshal(map[string]int{"n": n}))}
	if n%2 == 1 {
		e.Tenant = "acme"
	}
	call, output, result := e, e, e
	call.Kind = KindCall
	output.Kind, output.Data = "stream", fmt.Appendf(nil, "output %d\x1b\u009b<\n", n)
	result.Kind, result.Status = KindResult, "ok"
	if n%3 == 0 {
		output.Data = append(output.Data, 0xff, 0)
		result.Status = "error"
	}
	return []Entry{call, output, result}
}

func addRuns(t testing.TB, dir string, from, to int) {
	t.Helper()
	w := NewWriter(dir)
	var commits []*Commit
	for n := from; n < to; n++ {
		commits = append(commits, w.Append(run(n)...))
	}
	check(t, w.Close())
	for _, c := range commits {
		check(t, c.Wait())
	}
}

func newDir(t testing.TB) string { return filepath.Join(t.TempDir(), "audit ?#%") }

func newLog(t testing.TB, runs int) string {
	dir := newDir(t)
	addRuns(t, dir, 0, runs)
	return dir
}

func copyLog(t *testing.T, from string) string {
	dir := newDir(t)
	check(t, os.Mkdir(dir, 0o700))
	for _, f := range must(os.ReadDir(from)) {
		check(t, os.WriteFile(filepath.Join(dir, f.Name()), must(os.ReadFile(filepath.Join(from, f.Name()))), 0o600))
	}
	return dir
}

func reading[T any](dir string, fn func(*Reader) (T, error)) (v T, err error) {
	r, err := OpenReader(dir)
	if err != nil {
		return v, err
	}
	defer r.Close()
	return fn(r)
}

func trust(dir string, checkpoints ...Checkpoint) Trust {
	return Trust{Key: must(HostKey(dir)), Checkpoints: checkpoints}
}

func verify(dir string, checkpoints ...Checkpoint) (Report, error) {
	return reading(dir, func(r *Reader) (Report, error) { return r.Verify(trust(dir, checkpoints...)) })
}

func verified(t *testing.T, dir string, checkpoints ...Checkpoint) Report {
	t.Helper()
	report, err := verify(dir, checkpoints...)
	check(t, err)
	return report
}

func checkpoint(dir string) Checkpoint {
	return must(ParseCheckpoint(must(reading(dir, (*Reader).Checkpoint)).String()))
}

func records(dir string, f Filter) []*Record {
	return must(reading(dir, func(r *Reader) (all []*Record, err error) {
		err = r.Records(f, func(rec *Record) error { all = append(all, rec); return nil })
		return all, err
	}))
}

func export(dir string, f Filter) string {
	return must(reading(dir, func(r *Reader) (string, error) {
		var buf bytes.Buffer
		err := r.Export(&buf, f)
		return buf.String(), err
	}))
}

// edit runs statements on the database as anyone with SQLite could.
func edit(t *testing.T, dir, statements string, args ...any) {
	t.Helper()
	c := must(connect(dir, "rw"))
	defer c.close()
	check(t, c.exec(statements, args...))
}

func swap[T any](t *testing.T, variable *T, value T) {
	old := *variable
	*variable = value
	t.Cleanup(func() { *variable = old })
}
