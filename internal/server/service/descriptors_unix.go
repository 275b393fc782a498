//go:build unix

package service

import "syscall"

// openFileLimit is the soft limit, which Go has raised to the hard one.
func openFileLimit() int {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it fails only for a bad argument
	return int(min(limit.Cur, 1<<24))
}
