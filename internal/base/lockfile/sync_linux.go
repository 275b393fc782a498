package lockfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// CanSyncAll says whether SyncAll works on this system.
const CanSyncAll = true

// SyncAll writes out the whole file system that holds f. That is far quicker than an fsync of each of many files.
func SyncAll(f *os.File) error { return os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd()))) }
