//go:build linux

package filesync_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/filesync"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// copying is the native back end with the folder far in the workspace's place, and one beside it for each other mount.
type copying struct {
	backend.Backend
	far string
}

func (c copying) Capabilities() backend.Capabilities {
	can := c.Backend.Capabilities()
	can.Gate = false
	return can
}

type copied struct {
	backend.Instance
	info backend.Info
}

func (c copied) Info() backend.Info { return c.info }

func (c copying) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	inner := *plan
	var requests []mounts.Request
	for _, m := range plan.Mounts {
		far := c.far
		if m.Guest != protocol.Workspace {
			far += "-" + filepath.Base(m.Guest)
		}
		if err := os.MkdirAll(far, 0o755); err != nil {
			return nil, err
		}
		requests = append(requests, mounts.Request{Host: far, Guest: m.Guest, Writable: true})
	}
	var err error
	if inner.Mounts, err = mounts.Plan(requests, mounts.Policy{}); err != nil {
		return nil, err
	}
	for i := range inner.Mounts {
		inner.Mounts[i].Own, inner.Mounts[i].Alias = true, ""
	}
	instance, err := c.Backend.Start(ctx, &inner)
	if err != nil {
		return nil, err
	}
	info := instance.Info()
	info.Copy(plan.Mounts)
	return copied{instance, info}, nil
}

// pair is a host folder and a real guest's copy of it, which a test can touch as a background job would.
type pair struct {
	*sable.Sandbox
	t         *testing.T
	near, far string
	path      string // the host's PATH
	closed    bool   // by the test, with an error
}

// open makes files from pairs of a name and a content. The one named "locked" is read-only.
func open(t *testing.T, files ...string) *pair { return openWith(t, sable.Spec{}, files...) }

func openWith(t *testing.T, spec sable.Spec, files ...string) *pair {
	t.Parallel()
	p := &pair{t: t, near: t.TempDir(), far: t.TempDir(), path: os.Getenv("PATH")}
	filesync.Write(t, p.near, files...)
	backends, _ := backend.Candidates(native.New())
	if _, err := os.Stat(p.near + "/locked"); err == nil {
		spec.Protect = []string{p.near + "/locked"}
	}
	spec.Workspace, spec.Limits = p.near, sable.Limits{Disk: 1 << 20, Timeout: 2 * time.Minute}
	var err error
	p.Sandbox, err = sable.Open(t.Context(), backend.Only(copying{backends[0], p.far}), spec)
	must(t, err)
	t.Cleanup(func() {
		if !p.closed {
			must(t, p.Close())
		}
		must(t, exec.Command("chmod", "-R", "u+rwX", p.far).Run())
	})
	return p
}

func (p *pair) sh(line string) *sable.Result {
	p.t.Helper()
	r, err := p.Exec(p.t.Context(), sable.Command{Argv: []string{"sh", "-c", line}})
	must(p.t, err)
	return r
}

func (p *pair) prints(line, want string) {
	p.t.Helper()
	if r := p.sh(line); r.Stdout != want || flags(r) != "" {
		p.t.Errorf("%s printed %q and %q with %s, want %q", line, r.Stdout, r.Stderr, flags(r), want)
	}
}

func (p *pair) hostHas(glob, want string) {
	p.t.Helper()
	found, _ := filepath.Glob(filepath.Join(p.near, glob))
	if len(found) != 1 {
		p.t.Fatalf("%s matches %q", glob, found)
	}
	if got, err := os.ReadFile(found[0]); string(got) != want {
		p.t.Errorf("the host's %s holds %q (%v), want %q", glob, got, err, want)
	}
}

func flags(r *sable.Result) string {
	var all []string
	for _, f := range r.Files {
		if f.Flag == "conflict" || f.Flag == "not_copied" {
			all = append(all, f.Flag+" "+strings.TrimPrefix(f.Path, "/workspace/"))
		}
	}
	return strings.Join(all, ", ")
}

// TestACopyIsAsGoodAsAMount has the two sides take turns at random changes, and makes the same in a plain folder.
func TestACopyIsAsGoodAsAMount(t *testing.T) {
	testenv.Slow(t)
	p, plain, random := open(t), t.TempDir(), rand.New(rand.NewPCG(1, 2))
	names := []string{"a", "b", "c", "a/x", "a/y", "b/x", "a/x/z", "$(printf 'odd\\377 name')"}
	steps := []string{
		"rm -rf %[1]s; echo %[3]d > %[1]s", "[ -L %[1]s ] || echo %[3]d > %[1]s", "rm -rf %[1]s; mkdir -p %[1]s", "rm -rf %[1]s", "mv -T %[1]s %[2]s",
		"rm -rf %[1]s; ln -s nowhere%[3]d %[1]s", "[ -L %[1]s ] || chmod 7%[3]d0 %[1]s", "rm -rf %[2]s; cp -a %[1]s %[2]s", "[ -e %[1]s ] || : > %[1]s",
	}
	for round := range 120 {
		line := "umask 022"
		for range 1 + random.IntN(4) {
			line += "; " + fmt.Sprintf(steps[random.IntN(len(steps))], `"`+names[random.IntN(len(names))]+`"`, `"`+names[random.IntN(len(names))]+`"`, random.IntN(8))
		}
		dirs := []string{plain}
		if random.IntN(2) == 0 {
			p.prints(line, "")
		} else {
			dirs = append(dirs, p.near)
		}
		for _, dir := range dirs {
			_ = exec.Command("sh", "-c", "cd "+dir+" || exit; "+line).Run() // a step may not apply
		}
		p.prints("true", "")
		if want, near, far := filesync.Tree(t, plain), filesync.Tree(t, p.near), filesync.Tree(t, p.far); near != want || far != want {
			t.Fatalf("round %d, on the host %v: %s\nwant\n%shost\n%ssandbox\n%s", round, len(dirs) == 2, line, want, near, far)
		}
	}
}

func TestAConflictKeepsBothVersionsAndSaysSo(t *testing.T) {
	p := open(t, "both", "old", "edited", "old", "removed/file", "old")
	filesync.Write(t, p.far, "both", "code", "new", "code", "same", "alike", "removed/file", "code")
	filesync.Write(t, p.near, "both", "host", "new", "host", "same", "alike", "edited", "host")
	must(t, os.Remove(p.far+"/edited"))
	must(t, os.RemoveAll(p.near+"/removed"))
	r := p.sh("cat both new edited both.sable-conflict-*")
	if r.Stdout != "hosthosthostcode" || flags(r) != "conflict both, conflict edited, conflict new" || !strings.Contains(r.Hint, "sable-conflict") {
		t.Errorf("got %q with %s: %s", r.Stdout, flags(r), r.Hint)
	}
	for glob, want := range map[string]string{"both": "host", "both.*": "code", "new": "host", "new.*": "code", "same*": "alike", "edited": "host", "removed/file": "code"} {
		p.hostHas(glob, want)
	}
	p.prints("true", "")
}

func TestCloseBringsBackTheLastChangesAndReportsAConflict(t *testing.T) {
	p := open(t, "both", "old")
	filesync.Write(t, p.far, "late", "code", "both", "code")
	filesync.Write(t, p.near, "both", "host")
	if err := p.Close(); err == nil || !strings.Contains(err.Error(), "/workspace/both") {
		t.Errorf("got %v", err)
	}
	p.hostHas("late", "code")
	p.hostHas("both", "host")
	p.closed = true
}

func TestFileCallsSeeAndReachTheHost(t *testing.T) {
	p := open(t, "old", "x", ".git/config", "trusted")
	filesync.Write(t, p.near, "later", "host")
	if data, err := p.ReadFile(t.Context(), "later"); string(data) != "host" {
		t.Errorf("read %q (%v)", data, err)
	}
	must(t, p.WriteFile(t.Context(), "d/new", []byte("call")))
	must(t, p.Remove(t.Context(), "old"))
	p.hostHas("d/new", "call")
	filesync.Write(t, p.near, "last", "host")
	list, err := p.ReadDir(t.Context(), ".")
	if names := fmt.Sprint(list); err != nil || len(list) != 4 || strings.Contains(names, "old") {
		t.Errorf("listed %s (%v)", names, err)
	}
}

func TestReadOnlyEntriesComeBack(t *testing.T) {
	p := open(t, "locked/config", "trusted", "locked/other", "!")
	if r := p.sh("chmod -R u+w .; echo x > locked/config; rm locked/other"); flags(r) != "not_copied locked, not_copied locked/config, not_copied locked/other" || r.Hint == "" {
		t.Errorf("got %s: %s", flags(r), r.Hint)
	}
	p.prints("cat locked/* && ! touch locked/x 2>/dev/null && echo ' and locked'", "trusted! and locked\n")
}

func TestClosedEntriesAreCopied(t *testing.T) {
	p := open(t)
	p.prints("mkdir d; echo x > d/f; chmod 000 d/f d", "")
	p.hostHas("d/f", "x\n")
	filesync.Write(t, p.near, "d/g", "host")
	p.prints("stat -c %a d; chmod 700 d; cat d/g", "0\nhost")
}

func TestTheRoomIsForGrowth(t *testing.T) {
	p := open(t, "large", strings.Repeat("x", 3<<20))
	p.prints("mv large moved", "")
	r := p.sh("truncate -s 1G sparse; echo x > small")
	if found, _ := filepath.Glob(p.near + "/*"); flags(r) != "not_copied sparse" || !slices.Equal(found, []string{p.near + "/moved", p.near + "/small"}) {
		t.Errorf("got %s, and the host has %q", flags(r), found)
	}
}
