package namespaces

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol/setup"
)

// dropPrivileges leaves every thread with no effective capability. CAP_SYS_ADMIN
// stays permitted, for the cgroup namespace of each command, and seccomp then
// denies its other uses. Only this thread starts processes, so only its
// bounding set matters.
func dropPrivileges() error {
	return errors.Join(emptyBoundingSet(), keepCapabilities(unix.CapUserData{Permitted: 1 << unix.CAP_SYS_ADMIN}))
}

// KeepRoot is for a guest that stays root, beside code that may be root too. The code can gain no capability but
// setup.RootCapabilities. The guest has more, which keeps the code from tracing it or changing its priority.
func KeepRoot() error {
	return errors.Join(limitBoundingSet(setup.RootCapabilities), keepCapabilities(unix.CapUserData{
		Effective: setup.RootGuestCapabilities, Permitted: setup.RootGuestCapabilities | 1<<unix.CAP_SYS_ADMIN,
	}))
}

func emptyBoundingSet() error { return limitBoundingSet(0) }

func limitBoundingSet(kept uint64) error {
	for capability := uintptr(0); ; capability++ {
		if kept&(1<<capability) != 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); errors.Is(err, unix.EINVAL) && capability > 0 {
			return nil // past the last one
		} else if err != nil {
			return fmt.Errorf("limiting the bounding set: %w", err)
		}
	}
}

// keepCapabilities leaves every thread with only the given ones of the first 32.
func keepCapabilities(kept unix.CapUserData) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	sets := [2]unix.CapUserData{kept}
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&sets)), 0); errno != 0 {
		return fmt.Errorf("dropping capabilities: %w", errno)
	}
	return nil
}

// KeepOnly leaves every thread with those of the given capabilities that it has,
// and with none that a program which it starts would inherit. They must be among the first 32.
func KeepOnly(capabilities ...uint) error {
	var has [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &has[0]); err != nil {
		return err
	}
	var kept uint32
	for _, capability := range capabilities {
		kept |= has[0].Permitted & (1 << capability)
	}
	return keepCapabilities(unix.CapUserData{Effective: kept, Permitted: kept})
}
