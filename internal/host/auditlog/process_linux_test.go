package auditlog

import (
	"bufio"
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable/internal/testing/testenv"
)

// TestMain lets the test binary stand in for another process that uses the log.
func TestMain(m *testing.M) {
	if len(os.Args) != 5 || os.Args[1] != "append" {
		_ = flag.Set("rapid.seed", "1")
		os.Exit(m.Run())
	}
	dir, from, count := os.Args[2], must(strconv.Atoi(os.Args[3])), must(strconv.Atoi(os.Args[4]))
	fmt.Println("started")
	for n := from; n < from+count; {
		w := NewWriter(dir)
		for range 5 {
			must(0, w.Append(run(n)[0]).Wait())
			must(0, w.Append(run(n)[1:]...).Wait())
			fmt.Println(run(n)[0].Call)
			n++
		}
		must(0, w.Close())
	}
}

// appendElsewhere returns the calls that another process saw committed. It
// kills the process after killAfter, if that is set.
func appendElsewhere(t *testing.T, dir string, from, count int, killAfter time.Duration) (committed []string) {
	cmd := exec.Command(os.Args[0], "append", dir, strconv.Itoa(from), strconv.Itoa(count))
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	lines := bufio.NewScanner(must(cmd.StdoutPipe()))
	must(0, cmd.Start())
	lines.Scan()
	if killAfter > 0 {
		time.AfterFunc(killAfter, func() { _ = cmd.Process.Kill() })
	}
	for lines.Scan() {
		committed = append(committed, lines.Text())
	}
	if err := cmd.Wait(); stderr.Len() > 0 || err != nil && killAfter == 0 {
		t.Errorf("writer: %v\n%s", err, &stderr)
	}
	return committed
}

func wantResults(t *testing.T, dir string, calls []string) {
	t.Helper()
	verified(t, dir)
	have := map[string]bool{}
	for _, r := range records(dir, Filter{Kind: KindResult}) {
		have[r.Call] = true
	}
	for _, call := range calls {
		if !have[call] {
			t.Errorf("%s was committed and is not in the log", call)
		}
	}
}

func inParallel(n int, fn func(i int) []string) (all []string) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			some := fn(i)
			mu.Lock()
			defer mu.Unlock()
			all = append(all, some...)
		})
	}
	wg.Wait()
	return all
}

func TestManyProcessesCreateAndShareALog(t *testing.T) {
	for range 2 {
		dir := newDir(t)
		calls := inParallel(16, func(i int) []string { return appendElsewhere(t, dir, i*10, 10, 0) })
		wantResults(t, dir, calls)
		if len(calls) != 160 {
			t.Errorf("%d calls were committed", len(calls))
		}
	}
}

func TestKillsLoseNothingCommitted(t *testing.T) {
	testenv.Slow(t)
	dir := newDir(t)
	calls := inParallel(2, func(i int) (calls []string) {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		// On a slow machine it goes on, with longer lives, until one has committed.
		for n := 0; n < 25 || len(calls) == 0 && n < 100; n++ {
			delay := time.Duration(1 + random.Int64N(int64(max(25, 20*(n-24)))*int64(time.Millisecond)))
			calls = append(calls, appendElsewhere(t, dir, (i*100+n)*10_000, 10_000, delay)...)
		}
		return calls
	})
	wantResults(t, dir, calls)
	if len(calls) == 0 {
		t.Error("no writer lived long enough to commit")
	}
}

func TestKillsDuringCreation(t *testing.T) {
	testenv.Slow(t)
	for n := range 12 {
		dir := newDir(t)
		calls := appendElsewhere(t, dir, 1, 10_000, time.Duration(1+n*1_000_000))
		addRuns(t, dir, 0, 1)
		wantResults(t, dir, calls)
	}
}

func TestFullDisk(t *testing.T) {
	disk := os.Getenv("SABLE_TEST_SMALL_DISK")
	if disk == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^TestFullDisk$")
		cmd.Env = append(os.Environ(), "SABLE_TEST_SMALL_DISK="+t.TempDir())
		cmd.SysProcAttr = &syscall.SysProcAttr{
			Cloneflags:   syscall.CLONE_NEWUSER,
			Unshareflags: syscall.CLONE_NEWNS,
			UidMappings:  []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
			GidMappings:  []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		}
		out, err := cmd.CombinedOutput()
		testenv.That(t, cmd.Process != nil, "a user namespace in which to mount a small disk")
		if err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	check(t, syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=16m"))
	filler := filepath.Join(disk, "filler")
	fill := func() { wantError(t, os.WriteFile(filler, make([]byte, 17<<20), 0o600), "no space") }
	dir := filepath.Join(disk, "audit")

	fill()
	w := NewWriter(dir)
	wantError(t, w.Ready(), "cannot open the audit log")
	check(t, os.Remove(filler))

	// The log fills the disk itself, with one long-lived writer and then with short ones.
	var calls []string
	n := 0
	fillLog := func(appendTo func(...Entry) error) {
		for ; n < 5000; n++ {
			if err := appendTo(run(n)[0], bulky(n), run(n)[2]); err != nil {
				wantError(t, err, "free some space")
				wantResults(t, dir, calls)
				return
			}
			calls = append(calls, run(n)[0].Call)
		}
		t.Fatal("the disk never filled")
	}
	for _, appendTo := range []func(...Entry) error{
		func(entries ...Entry) error { return w.Append(entries...).Wait() },
		func(entries ...Entry) error {
			check(t, w.Close())
			short := NewWriter(dir)
			defer short.Close()
			return short.Append(entries...).Wait()
		},
	} {
		fillLog(appendTo)
		fill()
		if got := must(Prune(dir, Retention{MaxBytes: 2 << 20})); got.BytesAfter > 2<<20 {
			t.Fatalf("prune on a full disk: %+v", got)
		}
		calls = calls[len(calls)-10:]
		check(t, appendTo(run(n)...))
		n++
		wantResults(t, dir, calls)
		calls = nil
	}
	if !strings.Contains(export(dir, Filter{}), KindPruned) {
		t.Error("the prune left no record")
	}
}
