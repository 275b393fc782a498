// Package hostuser decides who a sandbox is on the host.
package hostuser

import (
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/base/subids"
	"github.com/sable/sable/internal/protocol"
)

// The ids for root's sandboxes. They lie above the ranges of subordinate ids
// and of systemd's containers, and below 2^31.
const (
	firstID = 0x7000_0000
	ids     = 0x0100_0000
	// After those come the ranges for writable roots.
	ranges = 0x0e00_0000 / protocol.RootIDs
)

// User is a sandbox's identity on the host.
type User struct {
	UID, GID int
	// IDs is how many it has. With more than one, those above are the sandbox's root, and the others follow them or are Subordinate.
	IDs         int
	Subordinate *subids.IDs
	// Lack says why it has only one, if it was to have many.
	Lack error
	// Own is true if the ids are this sandbox's alone, and false if they are this process's.
	Own bool

	lock *os.File
}

// Acquire returns this process's user or, for root, one that no other live sandbox has. With many, it has
// protocol.RootIDs ids if it can.
func Acquire(many bool) (*User, error) {
	if !RealRoot() {
		u := &User{UID: os.Geteuid(), GID: os.Getegid(), IDs: 1}
		if many {
			u.Subordinate, u.Lack = subids.Find()
		}
		if u.Subordinate != nil {
			u.IDs = protocol.RootIDs
		}
		return u, nil
	}
	err := os.MkdirAll(statedir.RootRuntime, 0o700)
	var lock *os.File
	if err == nil {
		lock, err = os.OpenFile(statedir.RootRuntime+"/uids", os.O_RDWR|os.O_CREATE, 0o600)
	}
	// Each id is a byte of the file, whose lock ends with its holder. The choice
	// is random, so that an id is not soon used again.
	for tries := 0; err == nil; tries++ {
		n, count := rand.IntN(ids), 1
		if many {
			n, count = ids+rand.IntN(ranges)*protocol.RootIDs, protocol.RootIDs
		}
		err = unix.FcntlFlock(lock.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: int64(n), Len: 1})
		if err == nil {
			return &User{UID: firstID + n, GID: firstID + n, IDs: count, Own: true, lock: lock}, nil
		} else if errors.Is(err, unix.EAGAIN) && tries < 10*ranges {
			err = nil
		}
	}
	lock.Close()
	if errors.Is(err, unix.EAGAIN) {
		return nil, errdefs.Unavailablef("this machine has user ids for only %d sandboxes with a writable root; end some first", ranges)
	}
	return nil, errdefs.Unavailablef("cannot reserve a user id for the sandbox: %v; make %s writable, or run as an ordinary user", err, statedir.RootRuntime)
}

// Code returns the host's ids of protocol.User, or root's where those are subordinate.
func (u *User) Code() (uid, gid int) {
	if u.IDs > 1 && u.Own {
		return u.UID + protocol.UID, u.GID + protocol.UID
	}
	return u.UID, u.GID
}

// RealRoot is false for the root of a user namespace that stands for an ordinary user.
func RealRoot() bool {
	if os.Geteuid() != 0 {
		return false
	}
	table, _ := os.ReadFile("/proc/self/uid_map")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) == 3 && fields[0] == "0" {
			return fields[1] == "0"
		}
	}
	return true
}

// Release frees the ids. Call it once the sandbox's processes are gone.
func (u *User) Release() {
	if u != nil && u.lock != nil {
		u.lock.Close()
	}
}

// Borrow returns the same user, whose Release does nothing.
func (u *User) Borrow() *User { return &User{UID: u.UID, GID: u.GID, IDs: u.IDs, Own: u.Own} }

// Others maps every other id that Acquire may give to itself, for a namespace in which sandboxes nest.
func (u *User) Others() []syscall.SysProcIDMap {
	if !u.Own {
		return nil
	}
	return slices.DeleteFunc([]syscall.SysProcIDMap{
		{ContainerID: firstID, HostID: firstID, Size: u.UID - firstID},
		{ContainerID: u.UID + 1, HostID: u.UID + 1, Size: firstID + ids - u.UID - 1},
	}, func(m syscall.SysProcIDMap) bool { return m.Size <= 0 })
}
