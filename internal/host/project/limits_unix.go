//go:build unix

package project

import "golang.org/x/sys/unix"

// mostOpenFiles is the limit that this process cannot raise.
func mostOpenFiles() uint64 {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) != nil {
		return 1024
	}
	return limit.Max
}
