package subids

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/termsafe"
)

// Unmapped is the last argument of a sable-guest that is to call Await first.
const Unmapped = "unmapped"

// Attributes start a process in a new user namespace, and in the others that flags name. It keeps
// root's capabilities there, though it is not yet root when it is executed.
func Attributes(flags uintptr) *syscall.SysProcAttr {
	attributes := &syscall.SysProcAttr{Setsid: true, Cloneflags: flags | unix.CLONE_NEWUSER}
	for capability := range uintptr(unix.CAP_CHECKPOINT_RESTORE + 1) {
		attributes.AmbientCaps = append(attributes.AmbientCaps, capability)
	}
	return attributes
}

// Give maps the ids for such a process, and tells it so on its standard input. If the system refuses, the error is a Lack.
func (ids *IDs) Give(ctx context.Context, pid int, stdin io.Writer) error {
	groups := make(chan error, 1)
	go func() { groups <- ids.groups.give(ctx, pid) }()
	if err := cmp.Or(ids.users.give(ctx, pid), <-groups); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	_, err := io.WriteString(stdin, "\n")
	return err
}

func (t *table) give(ctx context.Context, pid int) error {
	cmd := exec.CommandContext(ctx, t.program, append([]string{strconv.Itoa(pid)}, t.ranges...)...)
	cmd.Env, cmd.Dir = []string{}, "/"
	if out, err := cmd.CombinedOutput(); err != nil {
		return Lack(fmt.Sprintf("%s failed (%s); check that it is set-user-id root, and the ranges in /etc/subuid and /etc/subgid",
			t.program, cmp.Or(termsafe.LastLine(string(out), 200), err.Error())))
	}
	return nil
}

// Await is the other side of Give. Until it returns the process must stay dumpable, or its maps cannot be written.
func Await() error {
	for {
		n, err := unix.Read(0, make([]byte, 1))
		switch {
		case errors.Is(err, unix.EINTR) || errors.Is(err, unix.EAGAIN):
			_, _ = unix.Poll([]unix.PollFd{{Events: unix.POLLIN}}, -1) // the read reports any fault
		case n != 1:
			return fmt.Errorf("waiting for subordinate ids: %w", cmp.Or(err, io.EOF))
		default:
			return nil
		}
	}
}

// Run runs cmd as root among the ids. After the line that it must wait for, it gets input.
func (ids *IDs) Run(ctx context.Context, cmd *exec.Cmd, input []byte) error {
	var log bytes.Buffer
	cmd.SysProcAttr, cmd.Stderr = Attributes(0), &log
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("making a user namespace: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	refused := ids.Give(ctx, cmd.Process.Pid, stdin)
	if refused == nil {
		_, _ = stdin.Write(input) // this fails only if the process has
	}
	stdin.Close()
	if err := cmd.Wait(); err != nil {
		return cmp.Or(ctx.Err(), refused, fmt.Errorf("%w: %s", err, termsafe.LastLine(log.String(), 300)))
	}
	return refused
}

// RemoveAll removes a tree in which the subordinate ids own folders, which are closed to this user. It follows no link.
func RemoveAll(path string) error {
	if _, err := os.Lstat(path); err != nil {
		return err
	}
	ids, err := Find()
	if err != nil {
		return err
	}
	// The system's rm, since any program that uses the library may have to do this.
	rm := exec.Command("/bin/sh", "-c", `read -r _ && exec rm -rf -- "$0"`, path)
	rm.Env = []string{"PATH=" + strings.Join(systemFolders, ":")}
	return ids.Run(context.Background(), rm, nil)
}
