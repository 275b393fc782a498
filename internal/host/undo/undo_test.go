package undo

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/journal"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func opened(t *testing.T, id string, size int64) *Journal {
	j, err := Open(id, size)
	must(t, err)
	t.Cleanup(func() { j.Close() })
	return j
}

// tenants has those of the sandboxes that have one.
var tenants = map[string]string{"greedy": "acme"}

// begun starts a step that has kept so many bytes.
func begun(t *testing.T, j *Journal, bytes int64) *journal.Step {
	time.Sleep(time.Millisecond) // steps are named by the time, which is coarse on some systems
	step := j.Begin(journal.Header{Tenant: tenants[filepath.Base(j.Dir())], Folders: []journal.Folder{{Host: protocol.Text(j.Dir()), Guest: "/w"}}})
	must(t, step.Keep(1, bytes, func(dir *os.File, name string) error {
		return os.WriteFile(filepath.Join(dir.Name(), name), make([]byte, bytes), 0o600)
	}))
	must(t, step.Flush())
	return step
}

func add(t *testing.T, j *Journal, bytes int64) {
	bytes, err := begun(t, j, bytes).Close()
	must(t, err)
	j.Added(bytes)
}

// holds names each sandbox with the number of its steps, and a ! if some were evicted.
func holds(t *testing.T, want ...string) {
	t.Helper()
	all, err := List()
	must(t, err)
	var got []string
	for _, s := range all {
		got = append(got, s.ID+strconv.Itoa(len(s.Steps))+map[bool]string{true: "!"}[s.Evicted])
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the store holds %q, want %q", got, want)
	}
}

func TestTheOldestStepsGoFirstButNoOpenOne(t *testing.T) {
	home := t.TempDir()
	t.Setenv("SABLE_HOME", home)
	const size, step = 1 << 20, 300 << 10
	a, b, c := opened(t, "a", size), opened(t, "b", size), opened(t, "c", size)
	open := begun(t, a, step)
	add(t, b, step)
	add(t, b, step)
	must(t, b.Close())
	add(t, c, step)
	holds(t, "a1", "b2", "c1")
	add(t, c, step)
	holds(t, "a1", "b1!", "c2")
	add(t, c, step)
	holds(t, "a1", "c3")
	if _, err := os.Stat(filepath.Join(home, "undo", "b")); err == nil {
		t.Error("the folder of a sandbox with no steps stays")
	}
	bytes, err := open.Close()
	must(t, err)
	a.Added(bytes)
	holds(t, "c3")
	MakeRoom(2 * size)
	holds(t, "c3")
	MakeRoom(step / 2)
	holds(t, "c2!")
	add(t, a, size-1000)
	holds(t, "a1!")
}

func TestStepsGoAfterAWeekAndLeftoversAtOnce(t *testing.T) {
	home := t.TempDir()
	t.Setenv("SABLE_HOME", home)
	j := opened(t, "a", 0)
	add(t, j, 1)
	add(t, j, 1)
	must(t, j.Close())
	s, err := Of("a")
	must(t, err)
	must(t, os.Rename(s.Steps[0].Dir, filepath.Join(s.dir, strconv.FormatInt(time.Now().Add(-KeptFor-time.Minute).UnixNano(), 10))))
	must(t, os.Mkdir(filepath.Join(s.dir, "1.gone"), 0o700))
	must(t, os.MkdirAll(filepath.Join(home, "undo", "killed", "2"), 0o700))
	must(t, opened(t, "idle", 0).Close())
	holds(t, "a1!")
	for dir, want := range map[string]int{s.dir: 2, filepath.Dir(s.dir): 2} {
		if entries, _ := os.ReadDir(dir); len(entries) != want {
			t.Errorf("%s holds %v", dir, entries)
		}
	}
}

func TestACommandJoinsARunningSandboxAndKeepsItsBound(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	add(t, opened(t, "a", 2*DefaultSize), 1)
	j, err := Join("a", 0)
	must(t, err)
	add(t, j, 1)
	must(t, j.Close())
	holds(t, "a2")
	if s, _ := Of("a"); !s.Running || j.Limit() != 2*DefaultSize {
		t.Errorf("got %+v with a bound of %d", s, j.Limit())
	}
}

func TestATenantDoesNotPushOutTheOthersSteps(t *testing.T) {
	t.Setenv("SABLE_HOME", t.TempDir())
	const size, step = 1 << 20, 300 << 10
	a, greedy := opened(t, "a", size), opened(t, "greedy", size)
	add(t, a, step)
	for range 5 {
		add(t, greedy, step)
	}
	holds(t, "a1", "greedy2!")
}
