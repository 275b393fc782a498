package hostuser

import (
	"fmt"
	"os"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
)

// MapMount makes the files of m's owner look like the user's own in a detached
// mount of m, and what the user creates there belong to that owner. Nothing is chowned.
func (u *User) MapMount(guest *guestbin.Program, mount int, m *mounts.Mount) error {
	uid, gid := u.Code()
	err := mapIDs(guest, mount, mapping(m.ID.UID, uid), mapping(m.ID.GID, gid))
	if err != nil && m.Writable {
		return errdefs.Unsupportedf("cannot mount %q writable for root, because its file system has no idmapped mounts (%v); "+
			"run Sable as the folder's owner, or use a folder on ext4, xfs or btrfs", m.Host, err)
	}
	return nil // unmapped, a read-only mount still shows what anyone may read
}

// mapIDs is newView and Map.
func mapIDs(guest *guestbin.Program, mount int, uids, gids []syscall.SysProcIDMap) error {
	view, err := newView(guest, uids, gids)
	if err != nil {
		return err
	}
	defer view.Close()
	return view.Map(mount)
}

// View is a user namespace whose only use is to change the ids that mounts show.
type View struct{ *os.File }

// newView returns one that shows each ContainerID on a file system as the HostID beside it.
func newView(guest *guestbin.Program, uids, gids []syscall.SysProcIDMap) (View, error) {
	holder := guest.Command("hold")
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: uids, GidMappings: gids}
	if _, err := holder.StdinPipe(); err != nil {
		return View{}, err
	}
	if err := holder.Start(); err != nil {
		return View{}, fmt.Errorf("making a user namespace: %w", err)
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.Process.Pid))
	_ = holder.Process.Kill()
	_ = holder.Wait() // it reports the kill
	return View{namespace}, err
}

// Map applies the view to a detached mount.
func (v View) Map(mount int) error {
	return unix.MountSetattr(mount, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(v.Fd())})
}

// mapping maps one id to the user's, and leaves the other ordinary ids as they
// are. The kernel lets nobody change or remove a file that has an unmapped one.
func mapping(from, to int) []syscall.SysProcIDMap {
	below := min(from, firstID)
	return slices.DeleteFunc([]syscall.SysProcIDMap{
		{ContainerID: from, HostID: to, Size: 1},
		{Size: below},
		{ContainerID: below + 1, HostID: below + 1, Size: firstID - below - 1},
	}, func(m syscall.SysProcIDMap) bool { return m.Size <= 0 })
}
