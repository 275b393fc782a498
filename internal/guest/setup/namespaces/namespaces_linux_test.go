package namespaces_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/testing/guesttest"
	"github.com/sable/sable/internal/testing/testenv"
)

// Each test hands a config to a guest in real namespaces, and looks at the outcome with a shell.

func TestMain(m *testing.M) { testenv.Main(m) }

var must = guesttest.Must

func source(path string) *setup.Source { return &setup.Source{Path: protocol.Text(path)} }

// configWith returns a config whose image is only the host's programs and libraries.
func configWith(mounts ...setup.Entry) *setup.Config {
	config := &setup.Config{Version: protocol.Version, Mounts: mounts, Scratch: setup.Scratch{Size: 1 << 20, Inodes: 100}}
	for _, path := range []string{"/usr", "/bin", "/lib", "/lib64"} {
		if _, err := os.Stat(path); err == nil {
			config.Image = append(config.Image, setup.Entry{Path: protocol.Text(path), Source: source(path)})
		}
	}
	return config
}

func attributes() *syscall.SysProcAttr {
	return setup.Attributes(protocol.UID, os.Getuid(), os.Getgid(), false, setup.Capabilities)
}

// setUp returns the guest's answer to the config.
func setUp(t *testing.T, attributes *syscall.SysProcAttr, config *setup.Config) (*guesttest.Guest, error) {
	t.Helper()
	g := guesttest.Start(t, attributes, nil, "native", "0")
	conn := protocol.NewConn(g.Stream, protocol.MaxGuestFrame)
	must(t, conn.SendJSON(protocol.KindRequest, config))
	return g, conn.Expect(protocol.KindOK, nil)
}

// enter returns a sandbox that is ready for calls.
func enter(t *testing.T, mounts ...setup.Entry) *guesttest.Guest {
	t.Helper()
	g, err := setUp(t, attributes(), configWith(mounts...))
	testenv.That(t, !errors.Is(err, fs.ErrPermission), "the right to mount in a user namespace")
	must(t, err)
	g.Connect()
	must(t, g.Do(protocol.Request{Op: protocol.OpHello, Config: guesttest.Config(protocol.Runtime)}))
	return g
}

// folder makes a host folder in which each file holds its own name.
func folder(t *testing.T, names ...string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range names {
		must(t, os.MkdirAll(filepath.Dir(dir+"/"+name), 0o755))
		must(t, os.WriteFile(dir+"/"+name, []byte(name+"\n"), 0o644))
	}
	return dir
}

// writable is a line of sh that prints those of the folders in which it can make a file.
func writable(dirs string) string {
	return "for dir in " + dirs + "; do touch $dir/new 2>/dev/null && echo $dir; done"
}

func TestTheHostsTreeIsLeftBehind(t *testing.T) {
	g := enter(t)
	g.Prints("ls / | grep -vx lib64", "bin\ndev\nhome\nlib\nproc\nrun\nsable\nsys\ntmp\nusr\nvar\nworkspace\n")
	g.Prints("ls /dev | xargs", "fd full null ptmx pts random shm stderr stdin stdout tty urandom zero\n")
	g.Prints("cut -d' ' -f5 /proc/self/mountinfo | grep -cx /", "1\n") // the old root is not merely covered
	g.Prints("echo $PPID; uname -n; wc -c </proc/cmdline", "1\nsable\n0\n")
}

func TestOnlyScratchAndWritableMountsCanBeWritten(t *testing.T) {
	readOnly, open := folder(t), folder(t)
	g := enter(t, setup.Entry{Path: "/read-only", Source: source(readOnly)}, setup.Entry{Path: "/open", Source: source(open), Writable: true})
	g.Prints(writable("/ /dev /sable /read-only /open /workspace /home/user /tmp /dev/shm"), "/open\n/workspace\n/home/user\n/tmp\n/dev/shm\n")
	_, err := os.Stat(open + "/new")
	must(t, err)
}

func TestScratchFoldersShareOneLimit(t *testing.T) {
	enter(t).Prints("for dir in /workspace /home/user /tmp /var/tmp /run /dev/shm; do head -c 600000 /dev/zero >$dir/file 2>/dev/null && echo $dir; done", "/workspace\n")
}

func TestNoPrivilegeIsLeft(t *testing.T) {
	g := enter(t)
	g.Prints("grep ^Cap /proc/self/status | cut -f2 | sort -u; cat /proc/sys/user/max_user_namespaces", "0000000000000000\n0\n")
	// Each of the guest's threads keeps CAP_SYS_ADMIN permitted, and nothing effective.
	g.Prints("cat /proc/1/task/*/status | grep -E '^Cap(Prm|Eff)' | sort -u", "CapEff:\t0000000000000000\nCapPrm:\t0000000000200000\n")
}

func TestLoopbackIsUp(t *testing.T) {
	enter(t).Prints("grep -q 127.0.0.1 /proc/net/fib_trie && echo up", "up\n")
}

func TestMasksHideOrFreezeEntries(t *testing.T) {
	dir := folder(t, "open", ".env", "keys/id", ".git/config")
	g := enter(t, setup.Entry{Path: "/data", Source: source(dir), Writable: true, Masks: []setup.Mask{
		{Path: ".env", Hide: true}, {Path: "keys", Hide: true}, {Path: ".git"}, {Path: "missing", Hide: true},
	}})
	g.Prints("cd /data; cat open .env .git/config; ls keys", "open\n.git/config\n")
	g.Prints("cd /data; "+writable(". keys .git"), ".\n")
}

func TestAMountPointInAReadOnlyFolderLeavesTheHostAlone(t *testing.T) {
	outer := folder(t, "file")
	g := enter(t, setup.Entry{Path: "/outer", Source: source(outer)}, setup.Entry{Path: "/outer/inner", Source: source(folder(t, "below"))})
	g.Prints("cat /outer/file /outer/inner/below; "+writable("/outer"), "file\nbelow\n")
	if entries, err := os.ReadDir(outer); err != nil || len(entries) != 1 {
		t.Errorf("the host's folder has %v (%v)", entries, err)
	}
}

func TestBadMountsAreRefused(t *testing.T) {
	enter(t) // which skips the test where nothing can be mounted
	dir := folder(t, "file", "sub/file")
	must(t, os.Symlink("sub", dir+"/link"))
	for want, entry := range map[string]setup.Entry{
		"leads through a symbolic link": {Path: "/data/link/below", Source: source(folder(t))},
		"a file cannot cover a folder":  {Path: "/data/sub", Source: source(dir + "/file")},
		"was replaced":                  {Path: "/other", Source: &setup.Source{Path: protocol.Text(dir), Dev: 1, Ino: 1}},
	} {
		_, err := setUp(t, attributes(), configWith(setup.Entry{Path: "/data", Source: source(dir), Writable: true}, entry))
		if !errors.Is(err, errdefs.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestTheSetUpRunsOnlyAsTheFirstProcessOfItsNamespace(t *testing.T) {
	shared := attributes()
	shared.Cloneflags &^= syscall.CLONE_NEWPID // its mounts are still its own, so a failure here harms nothing
	if _, err := setUp(t, shared, configWith()); err == nil || !strings.Contains(err.Error(), "namespaces of its own") {
		t.Errorf("got %v", err)
	}
}
