package namespaces

import (
	"errors"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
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
func (t *tree) newOverlay(o *setup.Overlay) (root int, err error) {
	layers := 0
	if o.Source != nil {
		if layers, err = openSource(o.Source, setup.MountReadOnly); err != nil {
			return 0, err
		}
	}
	if err := unix.Mount("tmpfs", stage, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, "mode=700"); err != nil {
		return 0, errdefs.Unavailablef("cannot mount a new tmpfs: %w", err)
	}
	root, err = t.stack(o, layers)
	return root, errors.Join(err, unix.Chdir("/"), unix.Unmount(stage, unix.MNT_DETACH))
}

// stack works in stage. It gives the layers short names, since the options of a mount must fit one page.
func (t *tree) stack(o *setup.Overlay, layers int) (root int, err error) {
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
	for _, dir := range []string{"root", "scratch/upper", "scratch/work", "scratch/shm"} {
		err = errors.Join(err, unix.Mkdir(dir, 0o755))
	}
	if err = errors.Join(err, unix.Chmod("scratch/shm", 0o1777)); err != nil {
		return 0, step("preparing the writable root", err)
	}
	// Nothing of it outlives a crash, so it need never be synced.
	options := "lowerdir=" + strings.Join(lowers, ":") + ",upperdir=scratch/upper,workdir=scratch/work,userxattr,volatile"
	if err := unix.Mount("overlay", "root", "overlay", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return 0, errdefs.Unsupportedf("cannot mount a writable root, for which the kernel needs overlayfs and SABLE_HOME a local file system such as ext4, xfs or btrfs (%v); mend that, or %w",
			err, protocol.ErrOtherBackend)
	}
	t.upper, t.stubs = &overlay.Upper{}, nil
	if t.upper.Dir, err = unix.Open("scratch/upper", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
		return 0, err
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
	return err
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
