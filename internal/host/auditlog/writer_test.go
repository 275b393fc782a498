package auditlog

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
)

func TestGoroutinesShareCommits(t *testing.T) {
	dir := newDir(t)
	w := NewWriter(dir)
	var commits sync.Map
	var wg sync.WaitGroup
	for g := range 32 {
		wg.Go(func() {
			for n := range 20 {
				c := w.Append(run(g*20 + n)...)
				commits.Store(c, nil)
				if err := c.Wait(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	check(t, w.Close())
	check(t, w.Close())
	wantError(t, w.Append(run(0)...).Wait(), "closed")
	count := 0
	for range commits.Range {
		count++
	}
	if got := verified(t, dir); got.Records != 3*640 || count >= 640 {
		t.Errorf("%d records in %d commits", got.Records, count)
	}
}

func TestShortWritersKeepTheWALShort(t *testing.T) {
	dir := newDir(t)
	for n := range 60 {
		w := NewWriter(dir)
		for _, e := range run(n) {
			check(t, w.Append(e).Wait())
		}
		check(t, w.Close())
		// A missing file would mean that Close had folded it in, and synced.
		if size := must(os.Stat(filepath.Join(dir, walFile))).Size(); size > 2*shortWALPages*4096 {
			t.Fatalf("the write-ahead log has %d bytes after %d runs", size, n)
		}
	}
}

func TestBadEntriesAreRefusedAlone(t *testing.T) {
	dir := newDir(t)
	w := NewWriter(dir)
	body := must(Marshal(1))
	for _, e := range []Entry{
		{Body: body}, {Kind: "k"}, {Kind: "k", Body: []byte("{ }")}, {Kind: "k", Body: body, Tenant: "a\nb"},
		{Kind: "k", Body: body, Call: "\xff"}, {Kind: "k", Body: body, Data: make([]byte, MaxRecord)},
	} {
		if err := w.Append(e).Wait(); !errors.Is(err, errdefs.ErrInvalid) {
			t.Errorf("%.40v: %v", e.Body, err)
		}
	}
	check(t, w.Append(run(0)...).Wait())
	check(t, w.Close())
	if got := verified(t, dir); got.Records != 3 {
		t.Errorf("%+v", got)
	}
}

func TestFilesArePrivate(t *testing.T) {
	if !hasModes {
		t.Skip("this system has no file modes")
	}
	dir := newLog(t, 1)
	verified(t, dir)
	for _, name := range []string{".", dbFile, walFile, dbFile + "-shm", keyFile, reserveFile} {
		if mode := must(os.Stat(filepath.Join(dir, name))).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has mode %v", name, mode)
		}
	}
}

func TestWriterRefusesALogItCannotTrust(t *testing.T) {
	original := newLog(t, 2)
	key := func(dir string) string { return filepath.Join(dir, keyFile) }
	for want, damage := range map[string]func(dir string){
		"key is missing":      func(dir string) { check(t, os.Remove(key(dir))) },
		"is damaged":          func(dir string) { check(t, os.Truncate(key(dir), 40)) },
		"chmod 600":           func(dir string) { check(t, os.Chmod(key(dir), 0o644)) },
		"chmod 700":           func(dir string) { check(t, os.Chmod(dir, 0o777)) },
		"not signed by":       func(dir string) { check(t, os.Rename(key(newLog(t, 1)), key(dir))) },
		"the head of the":     func(dir string) { edit(t, dir, "UPDATE head SET checkpoint = replace(checkpoint, ' 6 ', ' 5 ')") },
		"schema version 1000": func(dir string) { edit(t, dir, "PRAGMA user_version = 1000") },
		"not a database": func(dir string) {
			edit(t, dir, "PRAGMA wal_checkpoint(TRUNCATE)")
			check(t, os.WriteFile(filepath.Join(dir, dbFile), []byte(strings.Repeat("junk", 4096)), 0o600))
		},
	} {
		t.Run(want, func(t *testing.T) {
			dir := copyLog(t, original)
			damage(dir)
			w := NewWriter(dir)
			defer w.Close()
			wantError(t, w.Ready(), want)
			if err := w.Append(run(9)...).Wait(); !errors.Is(err, errdefs.ErrUnavailable) {
				t.Errorf("append: %v", err)
			}
		})
	}
}

func TestWriterGivesUpOnALockAndRecovers(t *testing.T) {
	dir := newLog(t, 1)
	swap(t, &lockTimeout, 50*time.Millisecond)
	w := NewWriter(dir)
	defer w.Close()
	check(t, w.Ready())
	other := must(connect(dir, "rw"))
	check(t, other.exec("BEGIN IMMEDIATE"))
	wantError(t, w.Append(run(1)...).Wait(), "another process has held its lock")
	check(t, other.close())
	check(t, w.Append(run(1)...).Wait())
}

func TestWriterNoticesADeletedLog(t *testing.T) {
	dir := newDir(t)
	w := NewWriter(dir)
	defer w.Close()
	check(t, w.Append(run(0)...).Wait())
	check(t, os.RemoveAll(dir))
	check(t, w.Append(run(1)...).Wait())
	if got := records(dir, Filter{}); len(got) != 3 || got[0].Call != "call1." {
		t.Errorf("the new log has %v", got)
	}
}

var writeFixture = flag.String("write-fixture", "", "make this `folder` under testdata, for a new schema version")

// Every release must open, verify and extend the logs of all earlier ones.
func TestFixtures(t *testing.T) {
	if *writeFixture != "" {
		dir := filepath.Join("testdata", *writeFixture)
		addRuns(t, dir, 0, 1)
		cut := time.Now()
		addRuns(t, dir, 1, 4)
		must(Prune(dir, Retention{Before: cut}))
		check(t, os.WriteFile(filepath.Join(dir, "export.jsonl"), []byte(export(dir, Filter{})), 0o600))
		check(t, os.WriteFile(filepath.Join(dir, "checkpoint"), []byte(checkpoint(dir).String()+"\n"), 0o600))
		edit(t, dir, "PRAGMA wal_checkpoint(TRUNCATE)")
		check(t, os.Remove(filepath.Join(dir, reserveFile)))
	}
	fixtures := must(filepath.Glob("testdata/v*"))
	if len(fixtures) != len(migrations) {
		t.Fatalf("%d schema versions, but the fixtures are %v", len(migrations), fixtures)
	}
	for _, fixture := range fixtures {
		dir := copyLog(t, fixture)
		kept := must(ParseCheckpoint(string(must(os.ReadFile(filepath.Join(dir, "checkpoint"))))))
		want := Report{Records: 10, First: 4, Last: 13, Pruned: 3, Checkpoints: 1}
		text := string(must(os.ReadFile(filepath.Join(dir, "export.jsonl"))))
		if got := must(VerifyExport(strings.NewReader(text), trust(dir, kept))); got != want || verified(t, dir, kept) != want {
			t.Errorf("%s: %+v", fixture, got)
		}
		addRuns(t, dir, 4, 5)
		if got := verified(t, dir, kept); got.Last != 16 {
			t.Errorf("%s, extended: %+v", fixture, got)
		}
	}
}

func TestMigration(t *testing.T) {
	dir, known := copyLog(t, "testdata/v1"), slices.Clip(migrations)
	old := NewWriter(dir)
	defer old.Close()
	check(t, old.Append(run(4)...).Wait())
	const step = "ALTER TABLE records ADD COLUMN note TEXT"

	swap(t, &migrations, append(known, step, "not SQL"))
	_, err := OpenReader(dir)
	wantError(t, err, "migrating to schema version")
	migrations = known
	verified(t, dir) // the failed migration left nothing behind

	migrations = append(known, step)
	addRuns(t, dir, 5, 6)
	edit(t, dir, "SELECT note FROM records")
	if got := verified(t, dir); got.Last != 19 {
		t.Errorf("%+v", got)
	}

	migrations = known
	_, err = OpenReader(dir)
	wantError(t, err, "upgrade sable")
	wantError(t, old.Append(run(6)...).Wait(), "upgrade sable")
}

func BenchmarkConcurrentRuns(b *testing.B) {
	w := NewWriter(newDir(b))
	defer w.Close()
	b.SetParallelism(32)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			entries := run(time.Now().Nanosecond())
			if err := errors.Join(w.Append(entries[0]).Wait(), w.Append(entries[1:]...).Wait()); err != nil {
				b.Error(err)
			}
		}
	})
}
