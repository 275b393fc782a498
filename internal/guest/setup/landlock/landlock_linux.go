// Package landlock sets up the process back end's isolation, in sable-guest.
//
// The guest has one Landlock domain, so that file calls reach no further than the
// code does. The code has a narrower one inside it, which keeps it from the guest.
package landlock

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/guest/setup/namespaces"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// Config confines the guest and the code.
type Config struct {
	setup.Landlock
}

// Self is the guest's program.
const Self = "/proc/self/exe"

// Enter confines the calling thread as the guest. The caller must then execute
// Self: threads that each entered a domain would each be in another.
func (c *Config) Enter() error {
	if c.Version != protocol.Version {
		return protocol.ErrVersion
	}
	if c.ABI == 0 && !c.Disposable {
		return errors.New("the process back end needs Landlock")
	}
	if c.Root != nil {
		if err := namespaces.Chroot(c.Root); err != nil {
			return err
		}
	}
	if c.UID != 0 {
		uid, gid := uintptr(c.UID), uintptr(c.GID)
		for _, call := range [][2]uintptr{{unix.SYS_SETGROUPS, 0}, {unix.SYS_SETGID, gid}, {unix.SYS_SETUID, uid}} {
			if _, _, errno := unix.RawSyscall(call[0], call[1], 0, 0); errno != 0 {
				return fmt.Errorf("changing to the sandbox's user id: %w; give root CAP_SETUID and CAP_SETGID, or run as an ordinary user", errno)
			}
		}
	}
	var none [2]unix.CapUserData
	if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
		return fmt.Errorf("dropping capabilities: %w", err)
	}
	return restrict(c.ABI, append(c.Grants, setup.Grant{Path: Self, Guest: setup.AccessRead}), func(g setup.Grant) setup.Access { return g.Code | g.Guest })
}

// Sealed reports whether the kernel keeps this process's signals inside the sandbox.
func (c *Config) Sealed() bool {
	return c.ABI >= abiScopes && errors.Is(unix.Kill(os.Getppid(), 0), unix.EPERM)
}

// Narrow confines the calling thread as the code. mayReach judges a process id as kill takes it.
func (c *Config) Narrow(mayReach func(id int) unix.Errno) error {
	if err := restrict(c.ABI, c.Grants, func(g setup.Grant) setup.Access { return g.Code }); err != nil || c.Root != nil {
		return err
	}
	guest := uint32(os.Getpid())
	err := seccomp.Supervise(askRules(c.ABI, guest), func(call uint32, args [6]uint64) unix.Errno {
		return mayReach(int(int32(args[targetArgument(call)])))
	})
	if !errors.Is(err, unix.EBUSY) {
		return err
	}
	// A thread can have only one supervisor, and inside another Sable sandbox it has that sandbox's guest.
	switch {
	case c.Disposable: // whose other processes are older than the guest
		newest, err := newestThread()
		return errors.Join(err, seccomp.Bind(unaskedRules(c.ABI, guest, newest)))
	case c.ABI < abiScopes:
		return fmt.Errorf("%w; inside another sandbox, the process back end needs Linux 6.12", err)
	}
	return seccomp.Bind(unaskedRules(c.ABI, guest, math.MaxInt32))
}

// newestThread returns the highest id among the guest's threads.
func newestThread() (newest uint32, err error) {
	threads, err := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.ParseUint(thread.Name(), 10, 32) // each name is a number
		newest = max(newest, uint32(id))
	}
	return newest, err
}
