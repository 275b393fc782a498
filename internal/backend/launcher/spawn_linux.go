package launcher

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
)

// spawn has the fork server start the guest, in place of Launch. The guest starts in group's outer cgroup or, if code is
// true, in the code's.
func (in *Instance) spawn(spawn setup.SpawnRequest, group *cgroup.Group, code bool) error {
	cgroupFDs, err := group.OpenTasks(code)
	defer closeAll(cgroupFDs)
	if err != nil {
		return err
	}
	var theirs *os.File
	if in.stream, theirs, err = fdpass.Pair(unix.SOCK_STREAM); err != nil {
		return err
	}
	log, printed, err := os.Pipe()
	if err != nil {
		theirs.Close()
		return err
	}
	logged := make(chan struct{})
	go func() {
		defer close(logged)
		defer log.Close()
		_, _ = io.Copy(in.log, log)
	}()
	var fds []int
	for _, f := range slices.Concat([]*os.File{theirs, printed}, cgroupFDs, in.passed) {
		fds = append(fds, int(f.Fd()))
	}
	spawn.CgroupFDs = len(cgroupFDs)
	request, _ := json.Marshal(spawn) // its types cannot fail
	err = fdpass.Send(in.forkServer.requests, request, fds...)
	theirs.Close()
	printed.Close()
	var answer []byte
	if err == nil {
		answer, fds, err = fdpass.Receive(in.stream)
	}
	if err == nil && len(fds) != 1 {
		err = errors.New(string(answer))
	}
	if err != nil {
		return errdefs.Unavailablef("cannot start the guest in its pool's namespaces: %w", err)
	}
	if in.child, err = newChild(fds[0], logged); err == nil {
		err = group.Admit(in.child.pid, code)
	}
	in.Cleanup.Guard(in.Guest.Command)
	return err
}

func closeAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// child is a process that a fork server started.
type child struct {
	pid    int // on the host
	pidfd  *os.File
	logged <-chan struct{}
}

func newChild(pidfd int, logged <-chan struct{}) (*child, error) {
	_ = unix.SetNonblock(pidfd, true) // cannot fail on an open descriptor
	c := &child{pidfd: os.NewFile(uintptr(pidfd), "pidfd"), logged: logged}
	c.pid, _ = strconv.Atoi(fields("/proc/self/fdinfo/" + strconv.Itoa(pidfd))["Pid"])
	if c.pid <= 0 {
		return c, errors.New("the guest ended as it started")
	}
	return c, nil
}

func (c *child) kill() {
	_ = fdpass.Use(c.pidfd, func(fd int) error { return unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) }) // it may have ended
}

// wait returns when the process has ended, and with it all of a namespace whose PID 1 it was.
func (c *child) wait() {
	if raw, err := c.pidfd.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return n > 0
		})
	}
}
