package namespaces

import (
	"errors"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// On gVisor a writable root is the host's overlay, as on native, so the host's kernel bounds it. The
// code may be gVisor's root, whom no mode stops, so mounts close what modes close in other sandboxes.

// layBeneathGVisor makes the mount points that runsc and closeToRoot want, so that none of them lies in the writable layer.
func (t *tree) layBeneathGVisor() error {
	proc, err := newRootFS()
	if err == nil {
		err = t.attach(proc, "/proc")
	}
	if err != nil {
		return err
	}
	entries := append(slices.Clone(deviceLinks), setup.Entry{Path: "/dev/pts/.keep"})
	for _, device := range devices {
		entries = append(entries, setup.Entry{Path: device})
	}
	if errors.Is(unix.Lstat("/tmp", new(unix.Stat_t)), unix.ENOENT) {
		t.stubs = append(t.stubs, "/tmp")
		err = errors.Join(unix.Mkdir("/tmp", 0o700), unix.Chmod("/tmp", 0o1777))
	}
	return errors.Join(err, t.lay(entries))
}

// OpenPolledLayers runs on gVisor's kernel, before closeToRoot. It returns 0 if a file system caps the writable root.
func OpenPolledLayers() (int, error) {
	fd, err := unix.Open(setup.GuestLayers, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) {
		return 0, nil
	}
	return fd, step("opening the scratch space to watch its size", err)
}

// closeToRoot runs on gVisor's kernel, once the guest has opened all that it needs of setup.GuestDir.
func closeToRoot() error {
	// runsc covers an empty /tmp with a file system in gVisor's memory, which no limit on disk would bound.
	if fs := new(unix.Statfs_t); unix.Statfs("/tmp", fs) == nil && fs.Type == unix.TMPFS_MAGIC {
		if err := unix.Unmount("/tmp", unix.MNT_DETACH); err != nil {
			return step("uncovering /tmp", err)
		}
	}
	if err := replaceDev(); err != nil {
		return step("making /dev read-only", err)
	}
	if err := unix.Mount("tmpfs", setup.GuestDir, "tmpfs", unix.MS_RDONLY, "mode=0"); err != nil {
		return step("hiding the guest's files", err)
	}
	return errors.Join(limitBoundingSet(setup.RootCapabilities),
		keepCapabilities(unix.CapUserData{Effective: setup.RootGuestCapabilities, Permitted: setup.RootGuestCapabilities}))
}

// replaceDev covers gVisor's folder of devices with a read-only one, and mounts each usual device in that.
func replaceDev() error {
	if err := errors.Join(unix.Chdir("/dev"), unix.Mount(setup.GuestDev, "/dev", "", unix.MS_BIND, "")); err != nil {
		return err
	}
	for _, at := range append(protocol.Strings(devices), "/dev/pts", protocol.SharedMemory) {
		if err := unix.Mount(path.Base(at), at, "", unix.MS_BIND, ""); err != nil {
			return step(at, err)
		}
	}
	return unix.Chdir("/")
}

// serveLayer answers the host's requests about the writable layer. A send fails only if the host has gone.
func (r *Runsc) serveLayer() {
	conn := protocol.NewConn(os.NewFile(uintptr(r.Layer), "layer"), protocol.MaxHostFrame)
	var request setup.LayerRequest
	for conn.Expect(protocol.KindRequest, &request) == nil {
		if request == setup.ExpectFIFOs {
			_ = conn.Answer(nil, askForFIFOs())
			continue
		}
		err := makeFIFOs()
		if err == nil {
			err = r.upper.Pack(conn)
		}
		if err != nil {
			_ = conn.Answer(nil, err)
		} else {
			_ = conn.Send(protocol.KindEOF, nil)
		}
	}
}
