package review

import (
	"os"

	"golang.org/x/sys/unix"
)

// No overlay is made any more, but a crash may have left one of version 1.

// opaqueAttribute marks a folder in an overlay's upper one through which nothing of the lower shows.
const opaqueAttribute = "user.overlay.opaque"

func isOpaque(dir *os.Root) bool {
	value, n := make([]byte, 8), 0
	err := withFolder(dir, func(f *os.File) (err error) {
		n, err = unix.Fgetxattr(int(f.Fd()), opaqueAttribute, value)
		return err
	})
	return err == nil && string(value[:n]) == "y"
}
