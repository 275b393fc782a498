package landlock

import (
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol/setup"
)

// The versions of Landlock that brought something which this package uses.
const (
	abiRefer    = 2 // Linux 5.19: moving a file to another folder can be allowed
	abiTruncate = 3 // Linux 6.2
	abiScopes   = 6 // Linux 6.12: signals
)

// restrict binds the calling thread, and all that it starts, to a new domain.
// From within one, no process outside can be traced or, with scopes, signalled.
func restrict(abi int, grants []setup.Grant, pick func(setup.Grant) setup.Access) error {
	return restrictWith(unix.RawSyscall, abi, grants, pick)
}

// ConfineProcess binds every thread to the Guest access of the grants, where the kernel's Landlock lets files move between folders.
func ConfineProcess(grants []setup.Grant) error {
	abi := setup.LandlockABI()
	if abi < abiRefer {
		return nil
	}
	// Each thread gets a domain of its own, and Go's threads signal one another, so signals are not scoped.
	return restrictWith(syscall.AllThreadsSyscall, min(abi, abiScopes-1), grants, func(g setup.Grant) setup.Access { return g.Guest })
}

func restrictWith(call func(trap, a, b, c uintptr) (uintptr, uintptr, unix.Errno), abi int, grants []setup.Grant, pick func(setup.Grant) setup.Access) error {
	if _, _, errno := call(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0); errno != 0 {
		return fmt.Errorf("setting no_new_privs: %w", errno)
	}
	if abi == 0 {
		return nil
	}
	handled := setup.AccessAll
	if abi < abiTruncate {
		handled &^= unix.LANDLOCK_ACCESS_FS_TRUNCATE
	}
	if abi < abiRefer {
		handled &^= unix.LANDLOCK_ACCESS_FS_REFER
	}
	attributes := unix.LandlockRulesetAttr{Handled_access_fs: uint64(handled)}
	if abi >= abiScopes {
		attributes.Scoped = unix.LANDLOCK_SCOPE_SIGNAL | unix.LANDLOCK_SCOPE_ABSTRACT_UNIX_SOCKET
	}
	ruleset, _, errno := unix.RawSyscall(unix.SYS_LANDLOCK_CREATE_RULESET, uintptr(unsafe.Pointer(&attributes)), unsafe.Sizeof(attributes), 0)
	if errno != 0 {
		return fmt.Errorf("making a Landlock ruleset: %w", errno)
	}
	defer unix.Close(int(ruleset))
	for _, g := range grants {
		if access := pick(g) & handled; access != 0 {
			if err := addGrant(g, ruleset, access); err != nil {
				return err
			}
		}
	}
	if _, _, errno := call(unix.SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0, 0); errno != 0 {
		return fmt.Errorf("entering the Landlock domain: %w", errno)
	}
	return nil
}

func addGrant(g setup.Grant, ruleset uintptr, access setup.Access) error {
	fd, err := unix.Open(string(g.Path), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil && g.Optional {
		return nil
	} else if err != nil {
		return errdefs.Invalidf("the sandbox's user cannot reach %s: %v; let anyone enter the folders above it, or run Sable as its owner", g.Path, err)
	}
	defer unix.Close(fd)
	var st unix.Stat_t
	if err := unix.Fstat(fd, &st); err != nil || g.Ino != 0 && (st.Dev != g.Dev || st.Ino != g.Ino) {
		return errdefs.Invalidf("%s was replaced while the sandbox started; try again", g.Path)
	}
	if st.Mode&unix.S_IFMT != unix.S_IFDIR {
		access &= setup.AccessOfFiles
	}
	rule := unix.LandlockPathBeneathAttr{Allowed_access: uint64(access), Parent_fd: int32(fd)}
	_, _, errno := unix.RawSyscall6(unix.SYS_LANDLOCK_ADD_RULE, ruleset, unix.LANDLOCK_RULE_PATH_BENEATH, uintptr(unsafe.Pointer(&rule)), 0, 0, 0)
	if errno != 0 && !errors.Is(errno, unix.EBADFD) { // a file in memory needs no rule
		return fmt.Errorf("allowing %s: %w", g.Path, errno)
	}
	return nil
}
