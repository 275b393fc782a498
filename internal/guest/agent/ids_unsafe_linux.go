package agent

import (
	"fmt"
	"runtime"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/accounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// ids are an account as system calls take it.
type ids struct {
	uid, gid     uintptr
	groups       []uint32
	capabilities uint32
	fixed        bool // the sandbox has only root's
}

// rootCapabilities are fewer where a host folder is written with nothing in between. Root could
// otherwise give a file there capabilities, or rewrite a set-id file and have it stay one.
func (g *guest) rootCapabilities() uint32 {
	if !g.config.SetGroupID {
		return setup.RootCapabilities &^ (1<<unix.CAP_SETFCAP | 1<<unix.CAP_FSETID)
	}
	return setup.RootCapabilities
}

func (g *guest) idsOf(account *protocol.Account) *ids {
	if g.config.OneID {
		return &ids{capabilities: g.rootCapabilities(), fixed: true}
	}
	all := &ids{uid: uintptr(account.UID), gid: uintptr(account.GID), groups: accounts.AllGroups(account)}
	if account.UID == 0 {
		all.capabilities = g.rootCapabilities()
	}
	return all
}

// share lets a new process, and whoever it becomes, open its own descriptors again, as by /dev/stderr.
func (ids *ids) share(files []int, terminal bool) {
	for _, fd := range files {
		var st unix.Stat_t
		if terminal {
			// A container gives it a group that the sandbox may lack, and no capability applies to such a file.
			if unix.Fchown(fd, int(ids.uid), -1) != nil && unix.Fchown(fd, -1, 0) == nil {
				_ = unix.Fchown(fd, int(ids.uid), -1) // the descriptor works even so
			}
		} else if unix.Fstat(fd, &st) == nil && st.Mode&unix.S_IFMT == unix.S_IFIFO {
			_ = unix.Fchmod(fd, 0o666)
		}
	}
}

// idsFor returns the rights with which a request is to be carried out, or nil for the guest's own.
func (g *guest) idsFor(request *protocol.Request) (*ids, error) {
	if g.account == nil {
		return nil, nil
	}
	switch request.Op {
	case protocol.OpRead, protocol.OpWrite, protocol.OpList, protocol.OpRemove, protocol.OpStat, protocol.OpWalk,
		protocol.OpMkdir, protocol.OpMove, protocol.OpWatch:
		account, err := g.accountOf(request.User)
		if err != nil {
			return nil, err
		}
		ids := g.idsOf(account)
		if request.RootRights {
			ids.capabilities = g.rootCapabilities()
		}
		return ids, nil
	case protocol.OpPush: // the copies are their owner's, whatever root has made among them
		owner := &protocol.Account{}
		owner.UID, owner.GID = g.account.WorkspaceOwner()
		ids := g.idsOf(owner)
		ids.capabilities = g.rootCapabilities()
		return ids, nil
	}
	return nil, nil
}

// assume changes the effective ids of this goroutine's thread. If that fails, the thread ends with the goroutine.
func (ids *ids) assume() (restore func(), err error) {
	runtime.LockOSThread()
	if err := ids.setEffective(); err != nil {
		return nil, fmt.Errorf("changing to the user %d: %w", ids.uid, err)
	}
	return func() {
		if guestIDs(ids.fixed).setEffective() == nil {
			runtime.UnlockOSThread()
		}
	}, nil
}

// asOwnerOf calls act as the user of one of the code's threads, with no capability. With one user it just calls act.
func (g *guest) asOwnerOf(thread int, act func() error) error {
	if g.account == nil || g.config.OneID {
		return act()
	}
	uid, found := valueOf(readSmall("/proc/"+strconv.Itoa(thread)+"/status"), "Uid:")
	if !found {
		return unix.ESRCH
	}
	return (&ids{uid: uintptr(uid)}).during(act)
}

// during calls act with these ids, which may be nil.
func (ids *ids) during(act func() error) error {
	if ids != nil {
		restore, err := ids.assume()
		if err != nil {
			return err
		}
		defer restore()
	}
	return act()
}

func guestIDs(fixed bool) *ids { return &ids{capabilities: setup.RootGuestCapabilities, fixed: fixed} }

// setEffective leaves the real and saved ids as root's, so that the thread keeps its permitted capabilities.
func (ids *ids) setEffective() error {
	const same = ^uintptr(0)
	if err := setEffectiveCapabilities(setup.RootGuestCapabilities); err != nil {
		return err
	}
	if !ids.fixed {
		_, _, errno := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(ids.groups)), uintptr(unsafe.Pointer(unsafe.SliceData(ids.groups))), 0)
		if errno == 0 {
			errno = raw(unix.SYS_SETRESGID, same, ids.gid, same, 0)
		}
		if errno == 0 {
			errno = raw(unix.SYS_SETRESUID, same, ids.uid, same, 0)
		}
		_ = raw(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0, 0, 0) // a change of ids sets it to fs.suid_dumpable
		if errno != 0 {
			return errno
		}
	}
	return setEffectiveCapabilities(ids.capabilities)
}

func setEffectiveCapabilities(effective uint32) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Effective = effective & sets[0].Permitted
	return unix.Capset(&header, &sets[0])
}
