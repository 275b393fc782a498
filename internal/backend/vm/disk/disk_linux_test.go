package disk

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/backend/vm/ext4"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/testing/testenv"
)

func shell(t *testing.T, dir, line string, args ...string) string {
	t.Helper()
	cmd := exec.Command("sh", append([]string{"-ec", "umask 022; " + line, "sh"}, args...)...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", line, err, out)
	}
	return string(out)
}

// made reports whether the disk had to be.
func made(t *testing.T, r *recipe, path string) bool {
	t.Helper()
	var progress strings.Builder
	if _, err := r.ensure(t.Context(), path, &progress); err != nil {
		t.Fatal(err)
	}
	return progress.Len() > 0
}

func TestADiskHoldsNoSecret(t *testing.T) {
	debugfs := testenv.Program(t, "/sbin/debugfs")
	dir, path := t.TempDir(), filepath.Join(t.TempDir(), "disk")
	shell(t, dir, `mkdir -p tree/closed tree/keys; echo secret | tee outside tree/private tree/closed/f tree/.env tree/keys/f; cd tree
		echo plain > program; chmod 4755 program; chmod 600 private; chmod 700 closed; mkfifo pipe; ln -s ../outside link; ln -s .. up`)
	made(t, &recipe{trees: []tree{{Path: "/a/b", Source: dir + "/tree", Public: true, Hidden: []string{".env", "keys"}}}}, path)
	const want = "./.env -rw-r--r--\n./closed drwxr-xr-x\n./keys drwxr-xr-x\n./link lrwxrwxrwx\n./program -rwxr-xr-x\n./up lrwxrwxrwx\n"
	if got := shell(t, t.TempDir(), `$1 -R 'rdump /a/b .' $2 2>/dev/null; cd b; find . -mindepth 1 -printf '%p %M\n' | LC_ALL=C sort`, debugfs, path); got != want {
		t.Errorf("got\n%s", got)
	}
	if data, _ := os.ReadFile(path); bytes.Contains(data, []byte("secret")) || !bytes.Contains(data, []byte("plain")) {
		t.Error("the disk has a secret, or lacks the program")
	}
}

func TestADiskIsMadeAgainWhenItIsStale(t *testing.T) {
	for _, c := range []struct {
		change         string
		watched, stale bool
	}{
		{"true", true, false},
		{"echo more >> d/f", true, true},
		{"chmod 600 d/f", true, true},
		{"touch d/new; mv d/new d/f", true, true},
		{"rm -r d", true, true},
		{"rm -r d", false, false},
		{"truncate -s -4096 $1", true, true},
		{"truncate -s 3 $1", false, true},
	} {
		dir, path := t.TempDir(), filepath.Join(t.TempDir(), "disk")
		shell(t, dir, "mkdir d; touch d/f; touch -d 2020-01-01 d")
		r := &recipe{trees: []tree{{Path: "/", Source: dir}}, watched: c.watched}
		made(t, r, path)
		shell(t, dir, c.change, path)
		if made(t, r, path) != c.stale || made(t, r, path) {
			t.Errorf("%+v does not hold", c)
		}
	}
}

func TestAReplacedSourceIsRefused(t *testing.T) {
	r := &recipe{trees: []tree{{Path: "/", Source: t.TempDir(), ID: mounts.Identity{Ino: 1}}}}
	if _, err := r.ensure(t.Context(), filepath.Join(t.TempDir(), "disk"), os.Stderr); !errors.Is(err, errdefs.ErrInvalid) {
		t.Errorf("got %v", err)
	}
}

// changer runs between the scan and the copy.
type changer func()

func (c changer) Write(p []byte) (int, error) { c(); return len(p), nil }

func TestSourcesThatChangeMeanwhile(t *testing.T) {
	for change, settles := range map[string]bool{"rm -f f": true, ": > f": true, "echo new > g; mv g f": false} {
		dir := t.TempDir()
		shell(t, dir, "echo old > f")
		r := &recipe{trees: []tree{{Path: "/", Source: dir}}}
		_, err := r.ensure(t.Context(), filepath.Join(t.TempDir(), "disk"), changer(func() { shell(t, dir, change) }))
		if settles && err != nil || !settles && !errors.Is(err, errdefs.ErrUnavailable) {
			t.Errorf("%s: got %v", change, err)
		}
	}
}

func TestAFolderThatBecomesALinkShowsNothingHidden(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "mkdir plain keys; echo secret > keys/f")
	root, rootErr := os.OpenRoot(dir)
	seen, err := os.Lstat(dir + "/plain")
	if err := errors.Join(rootErr, err); err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	shell(t, dir, "mv plain gone; ln -s keys plain")
	if n, err := newScanner(t.Context(), &recipe{}).node(&tree{Hidden: []string{"keys"}}, root, root, "plain", seen); !errors.Is(err, ext4.ErrChanged) {
		t.Errorf("got %+v, %v", n, err)
	}
}
