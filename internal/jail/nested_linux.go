package jail

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// nest turns this process's copy of a nursery's tree into a sandbox's, by
// covering all that must be the sandbox's own. It returns what build does.
func nest(config *Config, tune func() error) (runtime int, err error) {
	t := &tree{detached: map[*Source]int{}, nested: true}
	if t.proc, err = newProc(); err != nil {
		return 0, err
	}
	own, err := t.hold(config)
	if err != nil {
		return 0, err
	}
	if err := t.layCovers(Held); err != nil {
		return 0, err
	}
	drivers, err := clone(unix.AT_FDCWD, driverDir)
	if err != nil {
		return 0, step("taking the nursery's drivers", err)
	}
	if err := errors.Join(t.attach(own, wall.Runtime), t.attach(drivers, driverDir), t.laySystem(config, tune)); err != nil {
		return 0, err
	}
	if err := step("setting up the scratch space", t.layScratch()); err != nil {
		return 0, err
	}
	if err := t.lay(config.Mounts); err != nil {
		return 0, err
	}
	if runtime, err = clone(unix.AT_FDCWD, wall.Runtime); err != nil {
		return 0, step("keeping the folder for drivers", err)
	}
	err = unix.MountSetattr(unix.AT_FDCWD, wall.Runtime, 0, &unix.MountAttr{Attr_set: readOnly})
	return runtime, step("making the root read-only", errors.Join(err, t.seal()))
}

// Parent is the host's first frame to the guest that becomes a forking Python.
type Parent struct {
	Config
	Python   *wire.Call
	Requests int // becomes its descriptor 3
}

// Enter builds a sandbox that has the nursery's user and process ids. The main
// thread is left with CAP_SYS_ADMIN there, even across an exec, since entering
// the namespaces beneath takes it.
func (p *Parent) Enter() error {
	if p.Version != wire.Version {
		return wire.ErrVersion
	}
	if os.Getppid() != 1 || os.Getuid() != wall.UID {
		return errors.New("the guest was not started by a nursery")
	}
	runtime, err := nest(&p.Config, func() error { return nil }) // the sysctls would be the nursery's
	if err != nil {
		return err
	}
	const admin = 1 << unix.CAP_SYS_ADMIN
	return errors.Join(unix.Close(runtime), unix.Sethostname([]byte(wall.Hostname)), raiseLoopback(), emptyBoundingSet(),
		keepCapabilities(unix.CapUserData{Effective: admin, Permitted: admin, Inheritable: admin}))
}
