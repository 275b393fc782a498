package cleanup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/base/subids"
)

// untilEmpty gives the kernel time to empty a cgroup.
var untilEmpty = retry.Policy{First: 100 * time.Microsecond, Longest: 50 * time.Millisecond, For: 5 * time.Second}

// remove refuses a path that Sable did not name, and tries again while it is busy.
func remove(path string, how func(string) error) error {
	if !strings.HasPrefix(filepath.Base(path), Prefix) {
		return fmt.Errorf("%s is not Sable's to remove", path)
	}
	busy := func(err error) bool { return errors.Is(err, unix.EBUSY) || errors.Is(err, unix.ENOTEMPTY) }
	err := untilEmpty.While(context.Background(), busy, func() error { return how(path) })
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("removing %s: %w", path, err)
	}
	return nil
}

func removeCgroup(path string) error {
	_ = unix.Rmdir(path + "/code") // the usual child, which spares a listing of the folder
	if err := unix.Rmdir(path); !errors.Is(err, unix.EBUSY) {
		return err
	}
	// Processes may be waiting at the ceiling of a server that is gone. Let the kernel settle it.
	if control, err := os.OpenFile(path+"/memory.oom_control", os.O_WRONLY, 0); err == nil {
		_, _ = control.WriteString("0")
		control.Close()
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

func removeFolder(path string) error {
	parent, err := os.OpenRoot(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer parent.Close()
	err = RemoveTree(parent, filepath.Base(path))
	if errors.Is(err, fs.ErrPermission) { // a writable root may have left folders to other users
		if failed := subids.RemoveAll(path); failed != nil {
			return errors.Join(err, failed)
		}
		return nil
	}
	return err
}
