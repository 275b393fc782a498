package namespaces

import (
	"errors"
	"os"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/guest/overlay"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// stage is where the layers are put together, since the kernel takes them by path. What it covers is in sight again afterwards.
const stage = "/proc"

// ownFileSystems are the folders of a writable root that stay read-only, and of which no layer has anything.
var ownFileSystems = []string{"/dev", "/sys", protocol.Runtime}

// newOverlay returns a detached mount of a writable root. Its layers are, from the top: the writable one in the scratch
// space, one in memory with what Sable lays over any image, and the image's. Of the scratch space it leaves only /dev/shm.
func (t *tree) newOverlay(config *setup.Config) (root int, err error) {
	o, layers := config.Overlay, 0
	if o.Source != nil {
		if layers, err = openSource(o.Source, setup.MountReadOnly); err != nil {
			return 0, err
		}
	}
	if err := unix.Mount("tmpfs", stage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=711"); err != nil {
		return 0, errdefs.Unavailablef("cannot mount a new tmpfs: %w", err)
	}
	root, err = t.stack(o, layers, config.Image)
	t.stubs = nil
	return root, errors.Join(err, unix.Chdir("/"), unix.Unmount(stage, unix.MNT_DETACH))
}

// stack works in stage. It gives the layers short names, since the options of a mount must fit one page.
func (t *tree) stack(o *setup.Overlay, layers int, image []setup.Entry) (root int, err error) {
	if err := errors.Join(unix.Chdir(stage), t.attach(t.scratch, stage+"/scratch")); err != nil {
		return 0, err
	}
	if layers != 0 {
		if err := t.attach(layers, stage+"/layers"); err != nil {
			return 0, err
		}
	}
	lowers := []string{"init"}
	err = layInit("init", o)
	for i, lower := range o.Lowers {
		lowers = append(lowers, strconv.Itoa(i))
		err = errors.Join(err, unix.Symlink("layers/"+string(lower), strconv.Itoa(i)))
	}
	err = errors.Join(err, unix.Mkdir("root", 0o755), unix.Mkdir("scratch/shm", 0o755), unix.Chmod("scratch/shm", 0o1777))
	for i := range image {
		if err == nil && image[i].Layer != nil {
			err = t.stackHostFolder(i, &image[i])
		}
	}
	if err != nil {
		return 0, step("preparing the writable root", err)
	}
	if err := mountWritable("root", "root", lowers...); err != nil {
		needs := "overlayfs"
		if o.Source != nil && o.Source.FD != 0 { // its ids are mapped
			needs = "overlayfs and, under root, Linux 5.19 or later"
		}
		return 0, errdefs.Unsupportedf("cannot mount a writable root (%v), which needs %s, and SABLE_HOME on a local file system such as ext4, xfs or btrfs; mend that, or %w",
			err, needs, protocol.ErrOtherBackend)
	}
	t.upper = &overlay.Upper{}
	if t.upper.Dir, err = unix.Open("scratch/root", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return 0, err
	}
	if o.Polled {
		if t.upper.Scratch, err = clone(unix.AT_FDCWD, "scratch"); err != nil {
			return 0, err
		}
	}
	if o.Compare && len(lowers) > 1 {
		if t.upper.Image, err = openImage(lowers); err != nil {
			return 0, step("opening the image beneath the writable root", err)
		}
	}
	if t.scratch, err = clone(unix.AT_FDCWD, "scratch/shm"); err != nil {
		return 0, err
	}
	return clone(unix.AT_FDCWD, "root")
}

// openImage returns a read-only view of the layers, which no path leads to once stage is gone.
func openImage(lowers []string) (int, error) {
	err := unix.Mkdir("image", 0o755)
	if err == nil {
		err = unix.Mount("overlay", "image", "overlay", unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "lowerdir="+strings.Join(lowers, ":")+",userxattr")
	}
	if err != nil {
		return 0, err
	}
	return unix.Open("image", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

// mountWritable mounts an overlay, whose writable layer has that name in the scratch space.
func mountWritable(at, name string, lowers ...string) error {
	upper, work := "scratch/"+name, "scratch/"+name+"-work"
	if err := errors.Join(unix.Mkdir(upper, 0o755), unix.Mkdir(work, 0o755)); err != nil {
		return err
	}
	// Without those the kernel would mount it all the same, and fail to make a folder where one was removed.
	if _, err := unix.Getxattr(upper, "user.overlay.opaque", nil); errors.Is(err, unix.EOPNOTSUPP) {
		return errors.New("the scratch space has no extended attributes")
	}
	// Nothing of it outlives a crash, so it need never be synced.
	options := "lowerdir=" + strings.Join(lowers, ":") + ",upperdir=" + upper + ",workdir=" + work + ",userxattr,volatile"
	return unix.Mount("overlay", at, "overlay", unix.MS_NOSUID|unix.MS_NODEV, options)
}

// layInit fills the layer that lies over the image's.
func layInit(dir string, o *setup.Overlay) error {
	if err := unix.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if o.SetID != "" {
		archive, err := os.Open("layers/" + string(o.SetID))
		if err != nil {
			return err
		}
		defer archive.Close()
		if err := overlay.Unpack(archive, dir); err != nil {
			return err
		}
	}
	var err error
	for _, name := range append([]string{"/proc", "/etc"}, ownFileSystems...) {
		err = errors.Join(err, os.MkdirAll(dir+name, 0o755))
	}
	etc := protocol.EtcFiles(protocol.UID, protocol.UID)
	for _, name := range protocol.NetworkFiles {
		err = errors.Join(err, os.WriteFile(dir+"/etc/"+name, []byte(etc[name]), 0o644))
	}
	if err == nil && o.Source == nil {
		err = layHostInit(dir)
	}
	return err
}

// makeUsual gives a folder that was made on the way to a mount point the mode or the owner that it has in any sandbox.
func makeUsual(parent int, at string) error {
	name := path.Base(at)
	if at == "/tmp" || at == "/var/tmp" {
		return unix.Fchmodat(parent, name, 0o1777, 0)
	}
	if slashpath.Within(at, protocol.Home) || slashpath.Within(at, protocol.Workspace) {
		if err := unix.Fchownat(parent, name, protocol.UID, protocol.UID, unix.AT_SYMLINK_NOFOLLOW); !errors.Is(err, unix.EINVAL) { // with one id, all is root's
			return err
		}
	}
	return nil
}

// isClosedLayer reports whether a failure to add to a folder came from one of the host image's that root cannot change.
func isClosedLayer(dir int, err error) bool {
	var fs unix.Statfs_t
	return (errors.Is(err, unix.EACCES) || errors.Is(err, unix.EOVERFLOW)) && unix.Fstatfs(dir, &fs) == nil && fs.Type == unix.OVERLAYFS_SUPER_MAGIC
}

// layOwnFileSystems mounts them on a writable root, which must be the root already.
func (t *tree) layOwnFileSystems() error {
	for _, at := range ownFileSystems {
		fs, err := newRootFS()
		if err == nil {
			err = t.attach(fs, at)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func sealOwnFileSystems() (err error) {
	for _, at := range ownFileSystems {
		err = errors.Join(err, unix.MountSetattr(unix.AT_FDCWD, at, 0, &unix.MountAttr{Attr_set: setup.MountReadOnly}))
	}
	return err
}
