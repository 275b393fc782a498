//go:build !linux

package vm

// RemoveHostDisks has none to remove here.
func RemoveHostDisks() error { return nil }
