package lease

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// busyPatience is how long the kernel gets to empty a cgroup.
const busyPatience = 5 * time.Second

// remove refuses a path that Sable did not name, and tries again while it is busy.
func remove(path string, how func(string) error) error {
	if !strings.HasPrefix(filepath.Base(path), Prefix) {
		return fmt.Errorf("%s is not Sable's to remove", path)
	}
	for wait, start := 100*time.Microsecond, time.Now(); ; wait = min(2*wait, 50*time.Millisecond) {
		err := how(path)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if busy := errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOTEMPTY); !busy || time.Since(start) > busyPatience {
			return fmt.Errorf("removing %s: %w", path, err)
		}
		time.Sleep(wait)
	}
}

func removeCgroup(path string) error {
	_ = unix.Rmdir(path + "/code") // the usual child, which spares a listing of the folder
	if err := unix.Rmdir(path); !errors.Is(err, unix.EBUSY) {
		return err
	}
	// Outside a process namespace, the code outlives a guest that was killed.
	if filepath.Base(path) == "code" {
		members, _ := os.ReadFile(filepath.Join(path, "cgroup.procs"))
		for member := range strings.FieldsSeq(string(members)) {
			if pid, _ := strconv.Atoi(member); pid > 0 {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	}
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		if entry.IsDir() {
			_ = removeCgroup(filepath.Join(path, entry.Name())) // a failure shows in the parent's
		}
	}
	return unix.Rmdir(path)
}

// removeFolder removes a tree that the code wrote, without following its links.
func removeFolder(path string) error {
	if err := os.RemoveAll(path); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	root, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer root.Close()
	unlock(root, filepath.Base(path))
	return os.RemoveAll(path)
}

// unlock gives the owner back the folders that the code closed with chmod.
func unlock(parent *os.Root, name string) {
	_ = parent.Chmod(name, 0o700)
	dir, err := parent.OpenRoot(name)
	if err != nil {
		return
	}
	defer dir.Close()
	f, err := dir.Open(".")
	if err != nil {
		return
	}
	entries, _ := f.ReadDir(-1)
	f.Close()
	for _, entry := range entries {
		if entry.IsDir() {
			unlock(dir, entry.Name())
		}
	}
}
