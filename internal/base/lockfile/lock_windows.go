package lockfile

import (
	"errors"
	"os"

	"golang.org/x/sys/windows"
)

func flock(f *os.File, exclusive bool) error {
	var how uint32 = windows.LOCKFILE_FAIL_IMMEDIATELY
	if exclusive {
		how |= windows.LOCKFILE_EXCLUSIVE_LOCK
	}
	err := windows.LockFileEx(windows.Handle(f.Fd()), how, 0, 1, 0, &windows.Overlapped{})
	if errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return ErrLocked
	}
	return err
}

// heldOpen reports whether anyone has the file open, or whether that cannot be told.
// Earlier releases hold their Docker claims that way, with no lock.
func heldOpen(path string) bool {
	name, err := windows.UTF16PtrFromString(path)
	if err != nil {
		return true
	}
	const shareNothing = 0
	handle, err := windows.CreateFile(name, windows.GENERIC_READ, shareNothing, nil, windows.OPEN_EXISTING, 0, 0)
	return err != nil || windows.CloseHandle(handle) != nil
}
