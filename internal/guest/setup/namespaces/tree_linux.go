package namespaces

import (
	"errors"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/guest/overlay"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

var (
	devices     = []protocol.Text{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
	deviceLinks = []setup.Entry{
		{Path: "/dev/fd", Link: "/proc/self/fd"}, {Path: "/dev/ptmx", Link: "pts/ptmx"},
		{Path: "/dev/stdin", Link: "fd/0"}, {Path: "/dev/stdout", Link: "fd/1"}, {Path: "/dev/stderr", Link: "fd/2"},
	}
	// procMasks are the files that reveal the host, or could change it.
	procMasks = []setup.Mask{
		{Path: "cmdline", Hide: true}, {Path: "kcore", Hide: true}, {Path: "keys", Hide: true}, {Path: "key-users", Hide: true},
		{Path: "timer_list", Hide: true}, {Path: "sched_debug", Hide: true}, {Path: "sys"}, {Path: "sysrq-trigger"},
	}
	// scratchDirs lie in the scratch space. It is reached through /tmp, so that comes last.
	scratchDirs = [][2]string{{"workspace", protocol.Workspace}, {"home", protocol.Home}, {"shm", "/dev/shm"}, {"run", protocol.Run}, {"var-tmp", "/var/tmp"}, {"tmp", "/tmp"}}
)

// cpuInfo is where numerical libraries learn the sizes of caches.
const cpuInfo = "/sys/devices/system/cpu"

// tree is the sandbox's file system while it is built.
type tree struct {
	detached      map[*setup.Source]int
	fixed         []setup.Entry
	listings      []setup.Listing
	nested        bool // in a fork server's tree, which has the links and is read-only
	proc, scratch int
	coveredDir    int // a folder that a mount covers
	// emptyFile and emptyDir cover what is hidden.
	emptyFile, emptyDir int
	shadows             []int // folders to make read-only once all is in place

	upper *overlay.Upper // nil unless the root is writable
	stubs []string       // the mount points that have been made
}

// newTree takes hold of all that is needed from the host, and leaves the host's
// file system behind. After that no link can lead out.
func newTree(config *setup.Config) (t *tree, err error) {
	t = &tree{detached: map[*setup.Source]int{}, fixed: slices.Clone(deviceLinks)}
	if t.proc, err = newProc(); err != nil {
		return nil, err
	}
	for _, path := range devices {
		e := setup.Entry{Path: path, Source: &setup.Source{Path: path}}
		if t.detached[e.Source], err = openSource(e.Source, setup.MountDevice); err != nil {
			return nil, err
		}
		t.fixed = append(t.fixed, e)
	}
	if unix.Access(cpuInfo, unix.R_OK) == nil {
		t.fixed = append(t.fixed, setup.Entry{Path: cpuInfo, Source: &setup.Source{Path: cpuInfo}})
	}
	root, err := t.hold(config)
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	if err := pivot(root); err != nil {
		return nil, errdefs.Unavailablef("cannot change the root: %w", err)
	}
	return t, nil
}

// newProc must be called while a whole procfs is in sight, or the kernel refuses.
func newProc() (int, error) { return NewFS("proc", setup.MountWritable|unix.MOUNT_ATTR_NOEXEC) }

// hold detaches the scratch space and every source. It returns the root, which is empty unless it is writable.
func (t *tree) hold(config *setup.Config) (root int, err error) {
	t.listings = config.Listings
	if s := config.Scratch; s.Source != nil {
		t.scratch, err = openSource(s.Source, setup.MountWritable)
	} else {
		t.scratch, err = NewFS("tmpfs", setup.MountWritable, "mode", "755", "size", strconv.FormatInt(s.Size, 10), "nr_inodes", strconv.FormatInt(s.Inodes, 10))
	}
	if err != nil {
		return 0, err
	}
	for _, e := range slices.Concat(t.fixed, config.Image, config.Mounts) {
		if e.Source != nil && t.detached[e.Source] == 0 {
			if t.detached[e.Source], err = openSource(e.Source, setup.MountAttributes(e.Writable)); err != nil {
				return 0, err
			}
		}
	}
	if config.Overlay != nil {
		return t.newOverlay(config)
	}
	return newRootFS()
}

func newRootFS() (int, error) {
	return NewFS("tmpfs", setup.MountWritable, "mode", "755", "size", strconv.Itoa(protocol.RuntimeSize))
}

func pivot(root int) error {
	for _, do := range []func() error{
		func() error { return unix.MoveMount(root, "", unix.AT_FDCWD, "/proc", unix.MOVE_MOUNT_F_EMPTY_PATH) },
		func() error { return unix.Fchdir(root) },
		func() error { return unix.PivotRoot(".", ".") },
		func() error { return unix.Unmount(".", unix.MNT_DETACH) },
	} {
		if err := do(); err != nil {
			return err
		}
	}
	return unix.Chdir("/")
}

// build returns a detached, writable mount of protocol.Runtime and, if the root is writable, its top layer.
func build(config *setup.Config) (runtime int, upper *overlay.Upper, err error) {
	if config.Nested {
		runtime, err = buildNested(config, sysctls)
		return runtime, nil, err
	}
	t, err := newSystem(config, sysctls)
	if err != nil {
		return 0, nil, err
	}
	runtime, err = t.finish(config)
	return runtime, t.upper, err
}

// newSystem is newTree and then laySystem.
func newSystem(config *setup.Config, sysctls []sysctl) (*tree, error) {
	t, err := newTree(config)
	if err != nil {
		return nil, err
	}
	if err := t.makeMaskSources("/proc"); err != nil {
		return nil, err
	}
	return t, t.laySystem(config, sysctls)
}

// laySystem lays down /proc, the image and /dev. It sets the sysctls while /proc/sys can be written.
func (t *tree) laySystem(config *setup.Config, sysctls []sysctl) error {
	if err := t.attach(t.proc, "/proc"); err != nil {
		return err
	}
	for _, s := range sysctls {
		if err := os.WriteFile("/proc/sys/"+s.name, []byte(s.value), 0); err != nil {
			return step("setting up the sandbox's namespaces", err)
		}
	}
	if err := t.mask("/proc", procMasks); err != nil {
		return err
	}
	if err := t.lay(slices.Concat(config.Image, t.fixed)); err != nil {
		return err
	}
	terminals, err := NewFS("devpts", setup.MountDevice, "ptmxmode", "666", "mode", "620", "max", "64")
	if err != nil {
		return err
	}
	return t.attach(terminals, "/dev/pts")
}

// makeMaskSources makes the empty file and folder that are mounted over hidden entries. It puts them in dir, which a later
// mount covers.
func (t *tree) makeMaskSources(dir string) (err error) {
	if t.upper != nil { // they must not lie in the writable layer
		if err := t.layOwnFileSystems(); err != nil {
			return err
		}
		dir = protocol.SharedMemory
	}
	if t.coveredDir, err = t.point(dir, true); err != nil {
		return err
	}
	if t.emptyFile, err = t.point(dir+"/file", false); err != nil {
		return err
	}
	t.emptyDir, err = t.point(dir+"/dir", true)
	return err
}

// finish mounts the scratch space and the host's folders over the image, and makes the root read-only. It returns a
// detached, writable mount of protocol.Runtime.
func (t *tree) finish(config *setup.Config) (runtime int, err error) {
	err = step("setting up the scratch space", t.layScratch())
	if err == nil {
		err = t.lay(config.Mounts)
	}
	if err == nil {
		err = os.MkdirAll(protocol.Runtime, 0o755)
	}
	if err == nil {
		err = t.showLimits(config.Size)
	}
	if err != nil {
		return 0, err
	}
	if runtime, err = clone(unix.AT_FDCWD, protocol.Runtime); err != nil {
		return 0, step("keeping the folder for drivers", err)
	}
	return runtime, step("making the root read-only", t.seal())
}

func (t *tree) layScratch() error {
	if t.upper != nil {
		return t.attach(t.scratch, protocol.SharedMemory)
	}
	if err := t.attach(t.scratch, "/tmp"); err != nil {
		return err
	}
	for _, dir := range scratchDirs {
		if err := unix.Mkdir("/tmp/"+dir[0], 0o755); err != nil {
			return err
		}
		fd, err := clone(unix.AT_FDCWD, "/tmp/"+dir[0])
		if err != nil {
			return err
		}
		if err := t.attach(fd, dir[1]); err != nil {
			return err
		}
	}
	return errors.Join(unix.Chmod("/tmp", 0o1777), unix.Chmod("/var/tmp", 0o1777), unix.Chmod("/dev/shm", 0o1777))
}

func (t *tree) seal() error {
	attributes := &unix.MountAttr{Attr_set: setup.MountReadOnly}
	var err error
	if t.upper != nil {
		t.upper.SetStubs(t.stubs)
		err = sealOwnFileSystems()
	} else {
		err = unix.MountSetattr(unix.AT_FDCWD, "/", 0, attributes)
	}
	for _, fd := range t.shadows {
		err = errors.Join(err, unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, attributes), freeze(fd))
		unix.Close(fd)
	}
	unix.Close(t.coveredDir)
	unix.Close(t.emptyFile)
	unix.Close(t.emptyDir)
	return err
}
