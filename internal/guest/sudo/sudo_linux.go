package sudo

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
)

// passed are the signals that go on to the command.
var passed = []os.Signal{
	unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGTSTP, unix.SIGWINCH,
}

// Main returns the program's exit code. It must be called on the main thread.
func Main(args []string) int {
	if slices.Equal(args, []string{MonitorOption}) {
		return monitor()
	}
	status, err := run(args)
	if err != nil {
		fmt.Fprintln(os.Stderr, "sudo:", err)
		return 1
	}
	if status.Signaled() {
		raise(os.Getpid(), status.Signal())
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}

func run(args []string) (unix.WaitStatus, error) {
	o, err := parse(args)
	if err != nil {
		return 0, err
	}
	switch idle := len(o.command) == 0 && !o.login && !o.shell; {
	case o.help:
		fmt.Print(o.usage())
	case o.version:
		fmt.Println("Sudo version 1.9 (Sable's own, for a sandbox)")
	case o.list && len(o.command) == 0:
		fmt.Println("Every user may run the following commands on " + protocol.Hostname + ":\n    (ALL : ALL) NOPASSWD: ALL")
	case o.list:
		program, err := find(o.command[0], searchPath(os.Getenv("PATH")))
		if err != nil {
			return 0, err
		}
		fmt.Println(commandLine(program, o.command))
	case idle && (o.validate || o.forget):
	case idle:
		return 0, errors.New("name a command to run; `sudo --help` lists the options")
	default:
		r, err := o.request(os.Open, os.Environ())
		if err != nil {
			return 0, err
		}
		return r.run()
	}
	return 0, nil
}

// run returns how the command ended.
func (r *request) run() (unix.WaitStatus, error) {
	// The link leads there even if the caller may not enter the folder.
	dir, err := unix.Open("/proc/self/cwd", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, fmt.Errorf("cannot use the working directory: %w", err)
	}
	socket, err := connect()
	if err != nil {
		return 0, err
	}
	signals := make(chan os.Signal, len(passed))
	signal.Notify(signals, slices.DeleteFunc(slices.Clone(passed), signal.Ignored)...) // as under nohup

	fds := []int{0, 1, 2, dir}
	var t *terminal
	if !r.Detached {
		t = newTerminal()
	}
	if t != nil {
		fds = t.lend(fds)
		defer t.finish()
	}
	conn := frames(socket)
	err = conn.SendJSON(protocol.KindRequest, r)
	if err == nil {
		err = fdpass.Send(socket, []byte{0}, fds...)
	}
	if err == nil {
		err = conn.Expect(protocol.KindOK, nil)
	}
	if _, refused := errors.AsType[*protocol.Failure](err); err != nil && !refused {
		err = fmt.Errorf("%s: cannot start (%w); the sandbox may be short of memory or processes", r.Program, err)
	}
	if err != nil || r.Detached {
		return 0, err
	}
	if t != nil {
		t.start()
	}
	return await(conn, signals, t), nil
}

// await passes signals on until the command ends. While the command is suspended, so is this process. t may be nil.
func await(conn *protocol.Conn, signals <-chan os.Signal, t *terminal) unix.WaitStatus {
	statuses := make(chan unix.WaitStatus)
	go func() {
		for {
			var status unix.WaitStatus
			if conn.Expect(protocol.KindExit, &status) != nil {
				status = unix.WaitStatus(unix.SIGKILL) // the monitor was killed, and the command with it
			}
			statuses <- status
		}
	}()
	send := func(s os.Signal) { _ = conn.Send(protocol.KindData, []byte{byte(s.(unix.Signal))}) } // a status says if it has gone
	for {
		select {
		case s := <-signals:
			if s == unix.SIGWINCH && t != nil {
				t.resize()
			}
			send(s)
		case status := <-statuses:
			if !status.Stopped() {
				return status
			}
			if t != nil {
				t.suspend()
			} else {
				raise(os.Getpid(), unix.SIGTSTP)
			}
			send(unix.SIGCONT)
		}
	}
}
