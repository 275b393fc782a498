//go:build !linux

package probe

// OpenEndpoints makes nothing, since no sandbox shares this system's kernel.
func OpenEndpoints(string) (closeAll func(), err error) { return func() {}, nil }
