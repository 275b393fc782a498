package safefs

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAFolderThatCannotBeSearchedIsNotTakenForReplaced(t *testing.T) {
	dir := t.TempDir()
	root, err := os.OpenRoot(dir)
	if err := errors.Join(err, os.Mkdir(dir+"/closed", 0o700), os.Chmod(dir+"/closed", 0o644), os.Chmod(dir, 0o755)); err != nil {
		t.Fatal(err)
	}
	defer root.Close()
	if os.Geteuid() == 0 { // this thread alone becomes subject to modes
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer unix.Setfsuid(0) //nolint:errcheck // it never fails
		_ = unix.Setfsuid(65534)
	}
	if _, err := Descend(root, "closed"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("got %v", err)
	}
}
