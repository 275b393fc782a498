package gate

import (
	"errors"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/guest/setup/landlock"
	"github.com/sable/sable/internal/guest/setup/namespaces"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/workspace/gatemsg"
)

// confine leaves the process able to use its folders, and nothing else of the host's.
//
// The kernel checks the code's permissions before it asks. The gate overrides them again, because a file that
// the code has open must stay usable whatever its mode becomes. For an ordinary user that reaches only their own files.
func (g *gate) confine() error {
	var grants []setup.Grant
	grant := func(path string, writable bool) {
		access := setup.AccessRead &^ unix.LANDLOCK_ACCESS_FS_EXECUTE
		if writable {
			access = setup.AccessWrite &^ unix.LANDLOCK_ACCESS_FS_EXECUTE
		}
		grants = append(grants, setup.Grant{Path: protocol.Text(path), Guest: access})
	}
	for _, f := range g.Folders {
		grant(procPath(f.FD)+"/"+string(f.File), f.Writable)
	}
	for _, fd := range []int{g.Layers, g.Undo} {
		if fd != 0 {
			grant(procPath(fd), true)
		}
	}
	if err := landlock.ConfineProcess(grants); err != nil {
		return err
	}
	if g.Root {
		if err := become(g.Folders[max(slices.IndexFunc(g.Folders, func(f gatemsg.Folder) bool { return f.Writable }), 0)]); err != nil {
			return err
		}
	}
	return errors.Join(namespaces.KeepOnly(unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_CHOWN),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0), seccomp.Install(seccomp.Gate()))
}

// become changes from root to a folder's owner, with the capabilities still permitted.
func become(owner gatemsg.Folder) error {
	if _, _, errno := syscall.AllThreadsSyscall(unix.SYS_PRCTL, unix.PR_SET_KEEPCAPS, 1, 0); errno != 0 {
		return errno
	}
	return errors.Join(syscall.Setgroups(nil), syscall.Setgid(owner.GID), syscall.Setuid(owner.UID))
}
