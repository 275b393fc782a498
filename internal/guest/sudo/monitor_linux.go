package sudo

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
)

// monitor runs as root, and leads a session of its own.
func monitor() int {
	socket := os.Stdin
	conn := frames(socket)
	var r request
	if conn.Expect(protocol.KindRequest, &r) != nil {
		return 1
	}
	_, fds, err := fdpass.Receive(socket)
	if err != nil || len(fds) <= fdDir || len(r.Argv) == 0 || len(r.Groups) == 0 {
		return 1
	}
	pid, err := r.start(fds)
	if err != nil {
		_ = conn.Answer(nil, err) // if this fails, sudo has gone
		return 1
	}
	fdpass.Close(fds)
	signal.Ignore(append(passed, unix.SIGTTOU)...) // only now, or the command would ignore them too
	_ = conn.Answer(nil, nil)
	var ended atomic.Bool
	if !r.Detached {
		go obey(conn, pid, &ended)
	}
	for {
		var status unix.WaitStatus
		if _, err := unix.Wait4(pid, &status, unix.WUNTRACED, nil); errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return 1
		}
		if !status.Stopped() {
			ended.Store(true) // what it has left running is to stay
			if len(fds) > fdTerminal {
				takeForeground()
			}
			_ = conn.SendJSON(protocol.KindExit, status)
			return 0
		}
		if status.StopSignal() == unix.SIGTSTP { // SIGSTOP is how the sandbox is paused
			_ = conn.SendJSON(protocol.KindExit, status)
		}
	}
}

// obey sends the command the signals that sudo gets, and kills it if sudo ends first.
func obey(conn *protocol.Conn, pid int, ended *atomic.Bool) {
	for {
		_, data, err := conn.Recv()
		if ended.Load() {
			return
		}
		if err != nil || len(data) != 1 {
			_ = unix.Kill(-pid, unix.SIGKILL)
			_ = unix.Kill(pid, unix.SIGKILL) // it may have left its group
			return
		}
		// Terminals and shells signal a whole job. Nobody does so with these three.
		s := unix.Signal(data[0])
		if s == unix.SIGUSR1 || s == unix.SIGUSR2 || s == unix.SIGALRM || unix.Kill(-pid, s) != nil {
			_ = unix.Kill(pid, s)
		}
	}
}

// takeForeground spares what the command has left running the SIGHUP that the end of a session sends.
func takeForeground() {
	if tty, err := unix.Open("/dev/tty", unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		_ = unix.IoctlSetPointerInt(tty, unix.TIOCSPGRP, os.Getpid())
	}
}

// start must run on the main thread, since the command dies with the thread that forks it.
func (r *request) start(fds []int) (pid int, err error) {
	if err := unix.Fchdir(fds[fdDir]); err != nil {
		return 0, fmt.Errorf("cannot use the working directory: %w", err)
	}
	if r.Dir != "" {
		if err := unix.Chdir(string(r.Dir)); err != nil && !r.AnyDir {
			return 0, fmt.Errorf("unable to change directory to %s: %w", r.Dir, err)
		}
	}
	argv, env := protocol.Strings(r.Argv), protocol.Strings(r.Env)
	program, err := find(string(r.Program), variables(env)["PATH"]+":"+protocol.UsualPath)
	if err != nil {
		return 0, err
	}
	const longest = 4096 // a variable has a limit that all the arguments together do not
	line := commandLine(program, argv)
	env = slices.DeleteFunc(env, func(v string) bool { return strings.HasPrefix(v, "SUDO_COMMAND=") })
	attributes := &syscall.ProcAttr{
		Env:   append(env, "SUDO_COMMAND="+line[:min(len(line), longest)]),
		Files: []uintptr{uintptr(fds[0]), uintptr(fds[1]), uintptr(fds[2])},
		Sys: &syscall.SysProcAttr{
			Credential: &syscall.Credential{Uid: r.UID, Gid: r.Groups[0], Groups: r.Groups}, Setpgid: true, Pdeathsig: unix.SIGKILL,
		},
	}
	if len(fds) > fdTerminal {
		terminal := fds[fdTerminal]
		if err := unix.IoctlSetInt(terminal, unix.TIOCSCTTY, 0); err != nil {
			return 0, fmt.Errorf("cannot give the command a terminal: %w", err)
		}
		_ = unix.Fchown(terminal, int(r.UID), -1) // so that it can be opened by name
		attributes.Sys.Foreground, attributes.Sys.Ctty = true, terminal
	}
	unix.Umask(r.Umask)
	pid, err = syscall.ForkExec(program, argv, attributes)
	if errors.Is(err, unix.ENOEXEC) { // a script with no first line, as execvp has it
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", program}, argv[1:]...), attributes)
	}
	if err != nil {
		return 0, fmt.Errorf("unable to execute %s: %w", program, err)
	}
	return pid, nil
}

// find looks for a program in the given folders, which become this process's PATH.
func find(name, folders string) (string, error) {
	_ = os.Setenv("PATH", folders) // it came from a variable
	program, err := exec.LookPath(name)
	switch {
	case err == nil || errors.Is(err, exec.ErrDot):
		return program, nil
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return "", fmt.Errorf("%s: command not found", name)
	}
	return "", fmt.Errorf("unable to execute %s: %w", name, errors.Unwrap(err))
}

func commandLine(program string, argv []string) string {
	return strings.Join(append([]string{program}, argv[1:]...), " ")
}
