package namespaces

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

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/limitview"
	"github.com/sable/sable/internal/protocol/setup"
)

// guestSlack is how many nanoseconds late a guest's timers may fire. Go's runtime
// would else wake every 20 µs, for a tenth of all that a short-lived guest costs.
const guestSlack = 1_000_000

// ForkServer builds a pool's common tree and starts guests in it.
type ForkServer struct {
	setup.ForkServer
}

// Enter builds the tree that the sandboxes have in common. It must run on the main thread.
func (s *ForkServer) Enter() error {
	if err := begin(&s.Config, protocol.UID); err != nil {
		return err
	}
	t, err := newTree(&s.Config)
	if err != nil {
		return err
	}
	unix.Close(t.scratch)
	if err := t.makeMaskSources(setup.Held); err != nil {
		return err
	}
	// It has no masks: the kernel allows a new procfs only while a whole one is in sight.
	if err := t.attach(t.proc, "/proc"); err != nil {
		return err
	}
	// OpenSSL reseeds its generator when it sees a new process id. The zygote gets an id that no process of a sandbox is likely
	// to have, so that no fork goes on with the zygote's random state.
	if err := os.WriteFile("/proc/sys/kernel/ns_last_pid", []byte("30000"), 0); err != nil {
		return step("choosing the zygote's process id", err)
	}
	if err := t.lay(slices.Concat(s.Image, t.fixed, drivers(), s.Mounts)); err != nil {
		return err
	}
	points := append(s.Points, setup.Point{Path: "/dev/pts", Dir: true}, setup.Point{Path: limitview.Cgroup, Dir: true})
	for _, dir := range scratchDirs {
		points = append(points, setup.Point{Path: protocol.Text(dir[1]), Dir: true})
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
func (s *ForkServer) Serve() error {
	signal.Ignore(unix.SIGCHLD) // the kernel reaps them, and the host waits on their pidfds
	requests := os.NewFile(uintptr(s.Requests), "requests")
	for {
		data, fds, err := fdpass.Receive(requests)
		var spawn setup.SpawnRequest
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, unix.EMFILE): // the descriptors were dropped, so the host sees the new guest's stream end
		case err != nil:
			return err
		case json.Unmarshal(data, &spawn) != nil || len(fds) < 2+spawn.CgroupFDs:
			return protocol.ErrProtocol
		default:
			go answerSpawn(&spawn, fds)
		}
	}
}

func answerSpawn(r *setup.SpawnRequest, fds []int) {
	stream := os.NewFile(uintptr(fds[0]), "stream")
	defer stream.Close()
	defer fdpass.Close(fds[1:])
	pidfd, err := startGuest(r, fds)
	if err != nil {
		_ = fdpass.Send(stream, []byte(err.Error()))
		return
	}
	defer unix.Close(pidfd)
	_ = fdpass.Send(stream, []byte{0}, pidfd) // if the host has gone, so will the guest
}

func startGuest(r *setup.SpawnRequest, fds []int) (pidfd int, err error) {
	cgroupFDs, passed := fds[2:2+r.CgroupFDs], fds[2+r.CgroupFDs:]
	runtime.LockOSThread() // for good, so that the thread ends with this goroutine
	if r.UID != 0 {
		_ = unix.Prctl(unix.PR_SET_TIMERSLACK, guestSlack, 0, 0, 0)
	}
	for _, cgroupFD := range cgroupFDs {
		if _, err := unix.Write(cgroupFD, []byte("0")); err != nil {
			return 0, step("joining its cgroup", err)
		}
	}
	attributes := &syscall.SysProcAttr{Setsid: true, Cloneflags: setup.Namespaces &^ (unix.CLONE_NEWUSER | unix.CLONE_NEWPID), AmbientCaps: setup.Capabilities}
	if r.UID != 0 {
		attributes = setup.Attributes(protocol.UID, r.UID, r.UID, r.UID != protocol.UID, setup.Capabilities)
	}
	attributes.PidFD = &pidfd
	var files []uintptr
	for _, fd := range append([]int{fds[0], fds[0], fds[1], fds[1]}, passed...) {
		files = append(files, uintptr(fd))
	}
	_, err = syscall.ForkExec("/proc/self/exe", []string{os.Args[0], r.Mode, strconv.Itoa(len(passed))},
		&syscall.ProcAttr{Env: os.Environ(), Files: files, Sys: attributes})
	return pidfd, err
}
