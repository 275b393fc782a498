package image

import "golang.org/x/sys/unix"

func makeFIFO(path string) error { return unix.Mkfifo(path, 0o600) }

// makeWhiteout makes what the kernel's overlay takes for a deletion. Any user may, and it can never be opened.
func makeWhiteout(path string) error { return unix.Mknod(path, unix.S_IFCHR, 0) }
