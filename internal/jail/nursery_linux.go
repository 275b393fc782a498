package jail

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/parcel"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// Held, in a nursery, has what its sandboxes mount. Each covers it with its own wall.Runtime.
const Held = wall.Runtime

// guestSlack is how many nanoseconds late a guest's timers may fire. Go's runtime
// would else wake every 20 µs, for a tenth of all that a short-lived guest costs.
const guestSlack = 1_000_000

// Nursery is the host's first frame to a guest that starts other guests.
//
// A process can enter only namespaces that lie beneath its own. So a Python that
// is to be forked into sandboxes, and those sandboxes, all descend from the
// nursery. It has left the host's files behind, and holds a tree with all that
// they have in common. Its Mounts lie in Held.
type Nursery struct {
	Config
	Points   []Point
	Requests int // a socket for a Birth at a time
}

// Point is where the sandboxes will mount something.
type Point struct {
	Path wire.Text
	Dir  bool
}

// Birth asks a nursery for a guest. It comes with descriptors: the guest's
// stream, its log, the doors, and those from FirstFD on. The answer, on the
// stream, is a pidfd or the text of an error.
type Birth struct {
	Mode  string
	Doors int // how many tasks files of v1 cgroups it is to start in
	// UID, if not 0, gives the guest all the namespaces of a sandbox, in which
	// that id is wall.UID. Without one it keeps the nursery's user and process ids.
	UID int
}

// Enter builds the tree. It must run on the main thread.
func (n *Nursery) Enter() error {
	if err := begin(&n.Config, wall.UID); err != nil {
		return err
	}
	t, err := newTree(&n.Config)
	if err != nil {
		return err
	}
	unix.Close(t.scratch)
	if err := t.layCovers(Held); err != nil {
		return err
	}
	// It has no masks: the kernel allows a new procfs only while a whole one is in sight.
	if err := t.attach(t.proc, "/proc"); err != nil {
		return err
	}
	// OpenSSL knows a fork only by a change of id. With one that no process of a sandbox
	// is likely to reach, the parent cannot pass the state of that generator on.
	if err := os.WriteFile("/proc/sys/kernel/ns_last_pid", []byte("30000"), 0); err != nil {
		return step("choosing the parent's process id", err)
	}
	if err := t.lay(slices.Concat(n.Image, t.fixed, drivers(), n.Mounts)); err != nil {
		return err
	}
	points := append(n.Points, Point{"/dev/pts", true})
	for _, dir := range scratchDirs {
		points = append(points, Point{wire.Text(dir[1]), true})
	}
	for _, p := range points {
		fd, err := t.point(string(p.Path), p.Dir)
		if err != nil {
			return err
		}
		unix.Close(fd)
	}
	// Only a dumpable process's children have id maps that it can write.
	return errors.Join(step("making the root read-only", t.seal()), unix.Prctl(unix.PR_SET_DUMPABLE, 1, 0, 0, 0))
}

// Serve starts guests until the host hangs up. This process is PID 1, so they all end with it.
func (n *Nursery) Serve() error {
	signal.Ignore(unix.SIGCHLD) // the kernel reaps them, and the host waits on their pidfds
	requests := os.NewFile(uintptr(n.Requests), "requests")
	for {
		data, fds, err := parcel.Receive(requests)
		var birth Birth
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, unix.EMFILE): // the host sees that stream end
		case err != nil:
			return err
		case json.Unmarshal(data, &birth) != nil || len(fds) < 2+birth.Doors:
			return wire.ErrProtocol
		default:
			go birth.answer(fds)
		}
	}
}

func (b *Birth) answer(fds []int) {
	stream := os.NewFile(uintptr(fds[0]), "stream")
	defer stream.Close()
	defer parcel.Close(fds[1:])
	pidfd, err := b.start(fds)
	if err != nil {
		_ = parcel.Send(stream, []byte(err.Error()))
		return
	}
	defer unix.Close(pidfd)
	_ = parcel.Send(stream, []byte{0}, pidfd) // if the host has gone, so will the guest
}

func (b *Birth) start(fds []int) (pidfd int, err error) {
	doors, passed := fds[2:2+b.Doors], fds[2+b.Doors:]
	runtime.LockOSThread() // for good, so that the thread ends with this goroutine
	if b.UID != 0 {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, guestSlack, 0, 0, 0)
	}
	for _, door := range doors {
		if _, err := unix.Write(door, []byte("0")); err != nil {
			return 0, step("joining its cgroup", err)
		}
	}
	attributes := &syscall.SysProcAttr{Setsid: true, Cloneflags: Namespaces &^ (unix.CLONE_NEWUSER | unix.CLONE_NEWPID), AmbientCaps: Capabilities}
	if b.UID != 0 {
		attributes = Attributes(wall.UID, b.UID, b.UID, b.UID != wall.UID, Capabilities)
	}
	attributes.PidFD = &pidfd
	var files []uintptr
	for _, fd := range append([]int{fds[0], fds[0], fds[1], fds[1]}, passed...) {
		files = append(files, uintptr(fd))
	}
	_, err = syscall.ForkExec("/proc/self/exe", []string{os.Args[0], b.Mode, strconv.Itoa(len(passed))},
		&syscall.ProcAttr{Env: os.Environ(), Files: files, Sys: attributes})
	return pidfd, err
}
