package image

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

func checkSystem() error { return nil }

// flock fails with errLocked if the lock is taken and mode lacks wait.
func flock(f *os.File, mode lockMode) error {
	how := unix.LOCK_SH
	if mode&exclusive != 0 {
		how = unix.LOCK_EX
	}
	if mode&wait == 0 {
		how |= unix.LOCK_NB
	}
	for {
		err := unix.Flock(int(f.Fd()), how)
		if errors.Is(err, unix.EWOULDBLOCK) {
			return errLocked
		} else if !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("flock", err)
		}
	}
}

// flushFileSystem is far quicker than an fsync of each of a layer's files.
func flushFileSystem(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd())))
}
