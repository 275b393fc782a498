package cleanup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sable/sable/internal/base/lockfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// home makes a SABLE_HOME, and returns its folder of records.
func home(t *testing.T) string {
	dir := t.TempDir()
	t.Setenv("SABLE_HOME", dir)
	must(t, os.Mkdir(filepath.Join(dir, folder), 0o700))
	return filepath.Join(dir, folder)
}

func holds(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

// recorded makes a folder in parent under a record of its own.
func recorded(parent, id string) (*Record, error) {
	r, dir := Begin(id), filepath.Join(parent, Prefix+id)
	if err := r.AddFolder(dir); err != nil {
		return nil, err
	}
	return r, os.MkdirAll(dir+"/sub", 0o700)
}

func TestASweepRemovesOnlyWhatDeadOwnersLeft(t *testing.T) {
	records, parent := home(t), t.TempDir()
	live, err := recorded(parent, "live")
	must(t, err)
	dead, err := recorded(parent, "dead")
	must(t, err)
	dead.file.Close()

	sweep(records)
	holds(t, parent, "sable-live")
	holds(t, records, "sable-live")
	must(t, live.Release())
	holds(t, parent)
	holds(t, records)
}

func TestASweepReadsWhatIsStored(t *testing.T) {
	const line = `{"version":1,"folders":["DIR/sable-a"]}` + "\n"
	for name, c := range map[string]struct {
		text          string
		folders, kept []string
	}{
		"whole":            {line, []string{"mine"}, nil},
		"cut short":        {line + `{"version":1,"fol`, []string{"mine"}, nil},
		"empty":            {"", []string{"mine", "sable-a"}, nil},
		"newer":            {line + `{"version":2}`, []string{"mine", "sable-a"}, []string{"sable-a"}},
		"damaged":          {line + "}{", []string{"mine", "sable-a"}, []string{"sable-a"}},
		"another's folder": {`{"version":1,"folders":["DIR/mine"]}`, []string{"mine", "sable-a"}, []string{"sable-a"}},
	} {
		t.Run(name, func(t *testing.T) {
			records, parent := home(t), t.TempDir()
			must(t, os.Mkdir(parent+"/sable-a", 0o700))
			must(t, os.Mkdir(parent+"/mine", 0o700))
			must(t, os.WriteFile(records+"/sable-a", []byte(strings.ReplaceAll(c.text, "DIR", parent)), 0o600))
			sweep(records)
			holds(t, parent, c.folders...)
			holds(t, records, c.kept...)
		})
	}
}

func TestSweepsLeaveOwnersThatAreStarting(t *testing.T) {
	records, parent := home(t), t.TempDir()
	done := make(chan struct{})
	var sweeper sync.WaitGroup
	defer sweeper.Wait()
	defer close(done)
	sweeper.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				sweep(records)
			}
		}
	})
	for i := range 300 {
		id := fmt.Sprint(i)
		r, err := recorded(parent, id)
		must(t, err)
		holds(t, parent, Prefix+id)
		holds(t, records, Prefix+id)
		must(t, r.Release())
	}
}

func TestNothingIsRecordedInAHomeThatCannotHoldIt(t *testing.T) {
	file := t.TempDir() + "/file"
	must(t, os.WriteFile(file, nil, 0o600))
	t.Setenv("SABLE_HOME", file)
	if _, err := recorded(t.TempDir(), "a"); !errors.Is(err, ErrUnwritten) {
		t.Errorf("got %v", err)
	}
}

func TestATreeGoesHoweverDeepOrClosedAndNoLinkIsFollowed(t *testing.T) {
	parent := t.TempDir()
	build := exec.Command("sh", "-ec", `mkdir -p outside tree/closed/in; touch outside/file tree/closed/in/file
		ln -s ../outside tree/link; chmod 0 tree/closed/in tree/closed
		for branch in a b; do mkdir -p tree/$branch$(printf '/d%.0s' $(seq 300)); done; chmod 500 tree`)
	build.Dir = parent
	must(t, build.Run())
	must(t, removeFolder(parent+"/tree"))
	holds(t, parent, "outside")
	holds(t, parent+"/outside", "file")
	must(t, removeFolder(parent+"/tree"))
}

func TestAClaimStaysUntilWhatItNamesIsRemoved(t *testing.T) {
	dir := filepath.Join(filepath.Dir(home(t)), "engine")
	claims := Claims{Folder: "engine", Scope: "abc"}
	live, err := claims.Add("live")
	must(t, err)
	other, err := Claims{Folder: "engine", Scope: ""}.Add("other")
	must(t, err)
	other.Close()
	// The name is part of the stored format: it has the start of the scope's SHA-256.
	must(t, os.WriteFile(dir+"/v1-ba7816bf8f01cfea-dead", []byte("dead\n"), 0o600))

	var asked []string
	for _, answer := range []error{fs.ErrPermission, nil, nil} {
		claims.Sweep(func(name string) error {
			asked = append(asked, name)
			return answer
		})
	}
	if !slices.Equal(asked, []string{"dead", "dead"}) {
		t.Errorf("the sweeps asked to remove %q", asked)
	}
	must(t, lockfile.Remove(live))
	holds(t, dir, "v1-e3b0c44298fc1c14-other")
}
