package hostuser

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// storedIDs is added to every id but root's in root's image store, so that no user of the host owns anything there.
const storedIDs = firstID - protocol.RootIDs

// Owners returns how the image store is to keep owners for this user's writable root.
func (u *User) Owners() image.Owners {
	if u.Own {
		return shifted{}
	} else if u.Subordinate != nil {
		return subordinate{u.Subordinate}
	}
	return flattened{}
}

// shifted suits root. MapLowers gives each sandbox a view in which the ids are its own.
type shifted struct{}

func (shifted) Name() string { return "shifted" }

func (shifted) Apply(ctx context.Context, root string, files []image.Owned) error {
	for _, f := range files {
		if err := errors.Join(os.Lchown(root+f.Path, stored(f.UID), stored(f.GID)), ctx.Err()); err != nil {
			return err
		}
		for name, value := range f.Xattrs {
			if strings.HasPrefix(name, "system.") {
				value = storedList(value)
			}
			_ = unix.Lsetxattr(root+f.Path, name, value, 0) // an image may hold one that this file system does not take
		}
	}
	return nil
}

func stored(id int) int {
	if id == 0 {
		return 0
	}
	return storedIDs + min(id, protocol.RootIDs-1)
}

// storedList shifts the users and groups that an access control list names.
func storedList(list []byte) []byte {
	const header, size, namedUser, namedGroup = 4, 8, 2, 8
	list, le := slices.Clone(list), binary.LittleEndian
	for at := header; at+size <= len(list); at += size {
		if tag := le.Uint16(list[at:]); tag == namedUser || tag == namedGroup {
			le.PutUint32(list[at+4:], uint32(stored(int(le.Uint32(list[at+4:])))))
		}
	}
	return list
}

// flattened suits a user with one id, whose sandbox has everything as root's.
type flattened struct{}

func (flattened) Name() string { return "flattened" }

func (flattened) Apply(_ context.Context, root string, files []image.Owned) error {
	for _, f := range files {
		for name, value := range f.Xattrs {
			if strings.HasPrefix(name, "user.") {
				_ = unix.Lsetxattr(root+f.Path, name, value, 0) // as in shifted
			}
		}
	}
	return nil
}

// MapLowers makes the ids in a detached mount of root's image store the user's own.
func (u *User) MapLowers(guest *guestbin.Program, mount int) error {
	ids := []syscall.SysProcIDMap{{HostID: u.UID, Size: 1}, {ContainerID: storedIDs + 1, HostID: u.UID + 1, Size: protocol.RootIDs - 1}}
	if err := mapIDs(guest, mount, ids, ids); err != nil {
		return errdefs.Unsupportedf("{WritableRoot} needs idmapped mounts of SABLE_HOME (%v); use Linux 5.19 or later and a folder on ext4, xfs or btrfs, or run Sable as an ordinary user", err)
	}
	return nil
}

// HostIDs returns the view in which the host's ids below setup.Stranger are this user's own.
func (u *User) HostIDs(guest *guestbin.Program) (View, error) {
	ids := []syscall.SysProcIDMap{{HostID: u.UID, Size: setup.Stranger}}
	return newView(guest, ids, ids)
}
