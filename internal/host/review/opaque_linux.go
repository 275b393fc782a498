package review

import (
	"os"

	"golang.org/x/sys/unix"
)

// opaqueAttribute marks a folder in an overlay's upper one through which nothing of the lower shows.
const opaqueAttribute = "user.overlay.opaque"

func markOpaque(dir *os.Root) error {
	return withFolder(dir, func(f *os.File) error { return unix.Fsetxattr(int(f.Fd()), opaqueAttribute, []byte("y"), 0) })
}

func isOpaque(dir *os.Root) bool {
	value, n := make([]byte, 8), 0
	err := withFolder(dir, func(f *os.File) (err error) {
		n, err = unix.Fgetxattr(int(f.Fd()), opaqueAttribute, value)
		return err
	})
	return err == nil && string(value[:n]) == "y"
}
