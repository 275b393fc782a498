package namespaces

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// buildNested turns this process's copy of a fork server's tree into a sandbox's, by mounting over all that must not be
// shared. It returns a detached, writable mount of protocol.Runtime.
func buildNested(config *setup.Config, sysctls []sysctl) (runtime int, err error) {
	t := &tree{detached: map[*setup.Source]int{}, nested: true}
	if t.proc, err = newProc(); err != nil {
		return 0, err
	}
	own, err := t.hold(config)
	if err != nil {
		return 0, err
	}
	if err := t.makeMaskSources(setup.Held); err != nil {
		return 0, err
	}
	drivers, err := clone(unix.AT_FDCWD, driverDir)
	if err != nil {
		return 0, step("taking the fork server's drivers", err)
	}
	if err := errors.Join(t.attach(own, protocol.Runtime), t.attach(drivers, driverDir), t.laySystem(config, sysctls)); err != nil {
		return 0, err
	}
	if runtime, err = t.finish(config); err != nil {
		return 0, err
	}
	err = unix.MountSetattr(unix.AT_FDCWD, protocol.Runtime, 0, &unix.MountAttr{Attr_set: setup.MountReadOnly})
	return runtime, step("making the root read-only", err)
}

// Zygote confines the guest that goes on to execute the zygote.
type Zygote struct {
	setup.Zygote
}

// Enter builds a sandbox that has the fork server's user and process ids. The main
// thread is left with CAP_SYS_ADMIN there, even across an exec, since entering
// the namespaces beneath takes it.
func (z *Zygote) Enter() error {
	if z.Version != protocol.Version {
		return protocol.ErrVersion
	}
	if os.Getppid() != 1 || os.Getuid() != protocol.UID {
		return errors.New("the guest was not started by a fork server")
	}
	runtime, err := buildNested(&z.Config, nil) // the sysctls would be the fork server's
	if err != nil {
		return err
	}
	const admin = 1 << unix.CAP_SYS_ADMIN
	return errors.Join(unix.Close(runtime), unix.Sethostname([]byte(protocol.Hostname)), RaiseLoopback(), emptyBoundingSet(),
		keepCapabilities(unix.CapUserData{Effective: admin, Permitted: admin, Inheritable: admin}))
}
