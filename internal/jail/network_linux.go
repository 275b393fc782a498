package jail

import "golang.org/x/sys/unix"

// RaiseLoopback is for a guest that has a network namespace and no other part of this wall.
func RaiseLoopback() error { return raiseLoopback() }

// KeepOnly leaves every thread with one of the first 32 capabilities, if it has
// that one, and with none that a program which it starts would inherit.
func KeepOnly(capability uint) error {
	var has [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &has[0]); err != nil {
		return err
	}
	kept := has[0].Permitted & (1 << capability)
	return keepCapabilities(unix.CapUserData{Effective: kept, Permitted: kept})
}
