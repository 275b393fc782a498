//go:build !linux

package docker

// sharesFiles is false, since a Linux daemon is on another machine, if only a virtual one.
func (*daemon) sharesFiles() bool { return false }
