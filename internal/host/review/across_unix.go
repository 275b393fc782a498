//go:build unix

package review

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// rename moves an entry from one open folder to another, by no path that a link could redirect.
func rename(from *os.Root, old string, to *os.Root, name string) error {
	if from == to {
		return from.Rename(old, name)
	}
	return withFolder(from, func(source *os.File) error {
		return withFolder(to, func(target *os.File) error {
			return unix.Renameat(int(source.Fd()), old, int(target.Fd()), name)
		})
	})
}

// link gives a file that has one name a second one in another open folder.
func link(from dirEntry, to *os.Root, name string) error {
	if st, ok := from.info.Sys().(*syscall.Stat_t); !ok || st.Nlink != 1 {
		return syscall.EMLINK // a write to the new name would change some other file too
	}
	return linkAny(from, to, name)
}

// linkAny is link for a file that may have other names.
func linkAny(from dirEntry, to *os.Root, name string) error {
	return withFolder(from.dir, func(source *os.File) error {
		return withFolder(to, func(target *os.File) error {
			return unix.Linkat(int(source.Fd()), from.name, int(target.Fd()), name, 0)
		})
	})
}
