package jail

import (
	"cmp"
	"errors"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

var (
	devices     = []wire.Text{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"}
	deviceLinks = []Entry{
		{Path: "/dev/fd", Link: "/proc/self/fd"}, {Path: "/dev/ptmx", Link: "pts/ptmx"},
		{Path: "/dev/stdin", Link: "fd/0"}, {Path: "/dev/stdout", Link: "fd/1"}, {Path: "/dev/stderr", Link: "fd/2"},
	}
	// procMasks tell of the host, or could change it.
	procMasks = []Mask{
		{"cmdline", true}, {"kcore", true}, {"keys", true}, {"key-users", true}, {"timer_list", true}, {"sched_debug", true},
		{"sys", false}, {"sysrq-trigger", false},
	}
	// scratchDirs lie in the scratch space. It is reached through /tmp, so that comes last.
	scratchDirs = [][2]string{{"workspace", wall.Workspace}, {"home", wall.Home}, {"shm", "/dev/shm"}, {"tmp", "/tmp"}}
)

// cpuInfo is where numerical libraries learn the sizes of caches.
const cpuInfo = "/sys/devices/system/cpu"

// tree is the sandbox's file system while it is built.
type tree struct {
	detached      map[*Source]int
	fixed         []Entry
	nested        bool // in a nursery's tree, which has the links and is read-only
	proc, scratch int
	unseen        int // a folder that a mount covers
	// emptyFile and emptyDir cover what is hidden.
	emptyFile, emptyDir int
	shadows             []int // folders to make read-only once all is in place
}

// newTree takes hold of all that is needed from the host, and leaves the host's
// file system behind. After that no link can lead out.
func newTree(config *Config) (t *tree, err error) {
	t = &tree{detached: map[*Source]int{}, fixed: slices.Clone(deviceLinks)}
	if t.proc, err = newProc(); err != nil {
		return nil, err
	}
	for _, path := range devices {
		e := Entry{Path: path, Source: &Source{Path: path}}
		if t.detached[e.Source], err = e.Source.open(device); err != nil {
			return nil, err
		}
		t.fixed = append(t.fixed, e)
	}
	if unix.Access(cpuInfo, unix.R_OK) == nil {
		t.fixed = append(t.fixed, Entry{Path: cpuInfo, Source: &Source{Path: cpuInfo}})
	}
	root, err := t.hold(config)
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	if err := pivot(root); err != nil {
		return nil, fault.Unavailablef("cannot change the root: %w", err)
	}
	return t, nil
}

// newProc must be called while a whole procfs is in sight, or the kernel refuses.
func newProc() (int, error) { return newFS("proc", writable|unix.MOUNT_ATTR_NOEXEC) }

// hold detaches the scratch space and every source. It returns an empty root.
func (t *tree) hold(config *Config) (root int, err error) {
	if s := config.Scratch; s.Source != nil {
		t.scratch, err = s.Source.open(writable)
	} else {
		t.scratch, err = newFS("tmpfs", writable, "mode", "755", "size", strconv.FormatInt(s.Size, 10), "nr_inodes", strconv.FormatInt(s.Inodes, 10))
	}
	if err != nil {
		return 0, err
	}
	for _, e := range slices.Concat(t.fixed, config.Image, config.Mounts) {
		if e.Source != nil && t.detached[e.Source] == 0 {
			if t.detached[e.Source], err = e.Source.open(attributesFor(e.Writable)); err != nil {
				return 0, err
			}
		}
		if e.Lower != nil {
			if t.detached[e.Lower], err = e.Lower.open(readOnly); err != nil {
				return 0, err
			}
		}
	}
	return newFS("tmpfs", writable, "mode", "755", "size", strconv.Itoa(wall.RuntimeSize))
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

// build returns a detached, writable mount of wall.Runtime.
func build(config *Config) (runtime int, err error) {
	if config.Nested {
		return nest(config, setSysctls)
	}
	t, err := newTree(config)
	if err == nil {
		err = t.layCovers("/proc")
	}
	if err != nil {
		return 0, err
	}
	if err := t.laySystem(config, setSysctls); err != nil {
		return 0, err
	}
	return t.finish(config)
}

// laySystem lays down /proc, the image and /dev. tune runs while /proc/sys can be written.
func (t *tree) laySystem(config *Config, tune func() error) error {
	if err := t.attach(t.proc, "/proc"); err != nil {
		return err
	}
	if err := tune(); err != nil {
		return err
	}
	if err := t.mask("/proc", procMasks); err != nil {
		return err
	}
	if err := t.lay(slices.Concat(config.Image, t.fixed)); err != nil {
		return err
	}
	terminals, err := newFS("devpts", device, "ptmxmode", "666", "mode", "620", "max", "64")
	if err != nil {
		return err
	}
	return t.attach(terminals, "/dev/pts")
}

// layCovers makes what masks are made of, in a folder that a later mount will hide.
func (t *tree) layCovers(dir string) (err error) {
	if t.unseen, err = t.point(dir, true); err != nil {
		return err
	}
	if t.emptyFile, err = t.point(dir+"/file", false); err != nil {
		return err
	}
	t.emptyDir, err = t.point(dir+"/dir", true)
	return err
}

// finish lays down all that goes over the image. It returns what build does.
func (t *tree) finish(config *Config) (runtime int, err error) {
	err = step("setting up the scratch space", t.layScratch())
	if err == nil {
		err = t.lay(config.Mounts)
	}
	if err == nil {
		err = os.MkdirAll(wall.Runtime, 0o755)
	}
	if err != nil {
		return 0, err
	}
	if runtime, err = clone(unix.AT_FDCWD, wall.Runtime); err != nil {
		return 0, step("keeping the folder for drivers", err)
	}
	return runtime, step("making the root read-only", t.seal())
}

func (t *tree) layScratch() error {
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
	return errors.Join(unix.Chmod("/tmp", 0o1777), unix.Chmod("/dev/shm", 0o1777))
}

func (t *tree) seal() error {
	attributes := &unix.MountAttr{Attr_set: readOnly}
	err := unix.MountSetattr(unix.AT_FDCWD, "/", 0, attributes)
	for _, fd := range t.shadows {
		err = cmp.Or(err, unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH, attributes))
		unix.Close(fd)
	}
	unix.Close(t.unseen)
	unix.Close(t.emptyFile)
	unix.Close(t.emptyDir)
	return err
}
