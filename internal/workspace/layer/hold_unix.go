//go:build unix

package layer

import (
	"errors"
	"os"
	"syscall"
)

// hold marks the layers as in use until the file is closed, or its process ends.
func hold(layers *os.Root) (*os.File, error) { return lock(layers, syscall.LOCK_SH) }

// InUse reports whether a Log is open in any process. A gate outlives a Sable that was killed by a moment.
func InUse(layers *os.Root) bool {
	f, err := lock(layers, syscall.LOCK_EX|syscall.LOCK_NB)
	f.Close()
	return errors.Is(err, syscall.EWOULDBLOCK)
}

func lock(layers *os.Root, how int) (*os.File, error) {
	f, err := layers.Open(".")
	if err != nil {
		return nil, err
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(f.Fd()), how)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
