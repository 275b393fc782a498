package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/auditlog/render"
	"github.com/sable/sable/internal/testing/testenv"
)

// witness knows, without the log, which commands started and which results were returned.
type witness struct {
	workspace string

	mu       sync.Mutex
	runs     int
	returned []string
}

type outcome struct {
	killed, returned bool
	stderr           string
}

// run runs a command that leaves a mark and prints size bytes. It kills sable after killAfter.
func (w *witness) run(size int, killAfter time.Duration) outcome {
	w.mu.Lock()
	w.runs++
	script := fmt.Sprintf(": >mark%d.; head -c %d /dev/zero", w.runs, size)
	w.mu.Unlock()
	cmd := exec.Command(testenv.CLI(), "exec", "--json", "--workspace", w.workspace, "sh", "-c", script)
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	must(0, cmd.Start())
	defer time.AfterFunc(killAfter, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait()

	var result sable.Result
	returned := json.Unmarshal(stdout.Bytes(), &result) == nil
	if returned {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.returned = append(w.returned, result.ID)
	}
	return outcome{!cmd.ProcessState.Exited(), returned, stderr.String()}
}

// check wants a log that verifies, and holds all that w knows of.
func (w *witness) check(t *testing.T) {
	t.Helper()
	expect(t, 0, words("audit verify"))
	var commands strings.Builder
	rows := map[string]render.Row{}
	for _, row := range list(t) {
		rows[row.ID] = row
		commands.WriteString(row.Command)
	}
	for _, id := range w.returned {
		if rows[id].ExitCode == nil {
			t.Errorf("the result of %s was returned, and the log has %+v", id, rows[id])
		}
	}
	marks := must(os.ReadDir(w.workspace))
	for _, mark := range marks {
		if !strings.Contains(commands.String(), mark.Name()) {
			t.Errorf("the command that made %s ran, and is not in the log", mark.Name())
		}
	}
	if len(marks) == 0 || len(w.returned) == 0 {
		t.Errorf("%d commands started and %d returned, which proves nothing", len(marks), len(w.returned))
	}
}

func TestTwoHundredKills(t *testing.T) {
	testenv.Slow(t)
	freshHome(t)
	w := &witness{workspace: t.TempDir()}
	var wg sync.WaitGroup
	for worker := range 2 {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(worker)))
			// The span follows the machine's speed, so that kills land all over a run and one run in four ends.
			span := 50 * time.Millisecond
			for kills := 0; kills < 100; {
				switch o := w.run(5000, time.Duration(random.Int64N(int64(span)))); {
				case o.killed:
					kills, span = kills+1, span*103/100
				case o.returned:
					span = span * 91 / 100
				default:
					t.Errorf("a run failed after a kill: %s", o.stderr)
					return
				}
			}
		})
	}
	wg.Wait()
	if o := w.run(0, time.Minute); !o.returned { // and clears away what the others left
		t.Errorf("the last run failed: %s", o.stderr)
	}
	w.check(t)
	unfinished := list(t, "--status", "unfinished")
	if len(unfinished) == 0 {
		t.Fatal("no kill landed during a call")
	}
	expect(t, 0, words("audit show", unfinished[0].ID), "is unfinished")
	t.Logf("%d runs: %d returned, %d unfinished", w.runs, len(w.returned), len(unfinished))
}

// onSmallDisk runs the test again in a mount namespace of its own. There it
// mounts a small disk as the log's folder and returns that; here it returns "".
func onSmallDisk(t *testing.T) string {
	const inside = "SABLE_TEST_SMALL_DISK"
	if os.Getenv(inside) != "" {
		disk := filepath.Join(os.Getenv("SABLE_HOME"), "audit")
		must(0, os.Mkdir(disk, 0o700))
		must(0, unix.Mount("tmpfs", disk, "tmpfs", 0, "size=8m,mode=700"))
		t.Cleanup(func() { _ = unix.Unmount(disk, unix.MNT_DETACH) })
		// What this thread starts from now on has no more privilege than its user.
		runtime.LockOSThread()
		must(0, unix.Prctl(unix.PR_CAP_AMBIENT, unix.PR_CAP_AMBIENT_CLEAR_ALL, 0, 0, 0))
		return disk
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), inside+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if uid, gid := os.Getuid(), os.Getgid(); uid != 0 {
		cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.AmbientCaps = syscall.CLONE_NEWUSER, []uintptr{unix.CAP_SYS_ADMIN}
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
	}
	out, err := cmd.CombinedOutput()
	testenv.That(t, cmd.Process != nil, "a mount namespace for a small disk")
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return ""
}

func TestFullDisk(t *testing.T) {
	testenv.Slow(t)
	freshHome(t)
	disk := onSmallDisk(t)
	if disk == "" {
		return
	}
	w := &witness{workspace: t.TempDir()}
	filler := filepath.Join(disk, "filler")
	fill := func() {
		if os.WriteFile(filler, make([]byte, 9<<20), 0o600) == nil {
			t.Fatal("the disk did not fill")
		}
	}
	untilRefused := func(size int) {
		t.Helper()
		for range 200 {
			if o := w.run(size, time.Minute); !o.returned {
				contains(t, o.stderr, "the audit log", "free some space")
				return
			}
		}
		t.Fatal("no run was refused")
	}

	fill()
	untilRefused(0)
	if marks := must(os.ReadDir(w.workspace)); len(marks) > 0 {
		t.Fatal("a command ran with no log")
	}
	must(0, os.Remove(filler))

	untilRefused(300_000) // the log itself fills the disk, in the middle of a call
	w.check(t)
	fill()
	untilRefused(0)
	w.check(t)

	expect(t, 0, words("audit prune --max-size 1m"))
	w = &witness{workspace: t.TempDir(), runs: w.runs}
	if o := w.run(0, time.Minute); !o.returned {
		t.Fatalf("after a prune: %s", o.stderr)
	}
	w.check(t)
}
