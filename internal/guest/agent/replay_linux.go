package agent

import (
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

// replay repeats the host's changes to gated folders, so that the kernel tells whoever watches them. The gate
// sees to it that this changes nothing. With no entries, it reports whether anything in the sandbox may be watching.
func (g *guest) replay(entries []protocol.Entry) bool {
	if len(entries) == 0 {
		return g.watches.Load() > 0 || slices.ContainsFunc(g.procs.list(), func(p procInfo) bool { return hasWatch(p.pid) })
	}
	for _, e := range entries {
		if slices.ContainsFunc(g.config.Gated, func(root protocol.Text) bool { return slashpath.Within(string(e.Path), string(root)) }) {
			repeat(&e)
		}
	}
	return true
}

func hasWatch(pid int) bool {
	dir := "/proc/" + strconv.Itoa(pid) + "/fd/"
	return slices.ContainsFunc(numbersIn(dir), func(fd int) bool {
		target, _ := os.Readlink(dir + strconv.Itoa(fd)) // it may have been closed
		return strings.HasPrefix(target, "anon_inode:") && strings.Contains(target, "inotify")
	})
}

// repeat ignores failures: the host may have changed the entry again, and that is repeated next.
func repeat(e *protocol.Entry) {
	names := elements(string(e.Path))
	dir, err := unix.Open("/", unix.O_PATH|unix.O_CLOEXEC, 0)
	for ; err == nil && len(names) > 1; names = names[1:] { // through a link, the gate would not know the name
		above := dir
		dir, err = unix.Openat(above, names[0], unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		unix.Close(above)
	}
	if err != nil {
		return
	}
	defer unix.Close(dir)
	switch name := names[0]; {
	case e.Change == protocol.Deleted && e.Mode.IsDir():
		_ = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	case e.Change == protocol.Deleted:
		_ = unix.Unlinkat(dir, name, 0)
	case e.Mode.IsDir():
		_ = unix.Mkdirat(dir, name, 0)
	case e.Mode&fs.ModeSymlink != 0 && e.Change == protocol.Created:
		_ = unix.Symlinkat(".", dir, name)
	case e.Mode.IsRegular():
		if e.Change == protocol.Created {
			_ = unix.Mknodat(dir, name, unix.S_IFREG, 0)
		}
		if fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
			defer unix.Close(fd)
		}
		_ = unix.UtimesNanoAt(dir, name, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(protocol.ReplayTime)}, unix.AT_SYMLINK_NOFOLLOW)
	}
}
