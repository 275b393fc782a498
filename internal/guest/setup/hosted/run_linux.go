package hosted

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/resumable"
	"github.com/sable/sable/internal/protocol/setup/hostedmsg"
)

const (
	// elevated follows Mode once sudo has been used, and the template's variables follow it.
	elevated = "elevated"
	// sudoTimeout bounds the test of sudo, which may wait for a name server that is cut off.
	sudoTimeout = 15 * time.Second
	// linger is how long the host gets to fetch the postmortem.
	linger = 10 * time.Second
)

// templateVariables are those that the code gets. The others may hold the vendor's tokens.
var templateVariables = []string{
	"PATH", "LANG", "LD_LIBRARY_PATH", "PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "NODE_PATH", "JAVA_HOME", "GOROOT", "RUSTUP_HOME",
}

// Run serves the host over standard input and output, which may be a terminal.
func Run(args []string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if len(args) > 0 && args[0] == elevated {
		return serve(self, args[1:])
	}
	var env []string
	for _, name := range templateVariables {
		if value := os.Getenv(name); value != "" {
			env = append(env, name+"="+value)
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), sudoTimeout)
	defer cancel()
	if os.Geteuid() == 0 || sudo(ctx, "true").Run() != nil {
		return serve(self, env)
	}
	cmd := sudo(context.Background(), append([]string{self, hostedmsg.Mode, elevated}, env...)...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}

// sudo gets a session with no terminal, or it would put one of its own between the guest and the stream.
func sudo(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "sudo", append([]string{"-n", "--"}, argv...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

type standardStreams struct {
	io.Reader
	io.WriteCloser
}

func serve(self string, env []string) error {
	if term.IsTerminal(0) {
		_, err := term.MakeRaw(0)
		// Once it is exclusive, the code cannot open it by name.
		if err = errors.Join(err, unix.IoctlSetInt(0, unix.TIOCEXCL, 0)); err != nil {
			return fmt.Errorf("the terminal cannot carry the stream: %w", err)
		}
	}
	line := resumable.Remote()
	carried := make(chan struct{})
	go func() {
		defer close(carried)
		line.Fail(line.Carry(standardStreams{os.Stdin, os.Stdout}, io.Discard))
	}()

	conn := protocol.NewConn(line, protocol.MaxHostFrame)
	m := newMachine(self, env)
	if err := conn.Expect(protocol.KindRequest, &m.Request); err != nil {
		return err
	}
	err := m.build()
	if errors.Join(conn.Answer(&m.report, err), err) == nil {
		go func() {
			_, _ = io.Copy(m.stream, line)
			m.stream.Close()
		}()
		_, _ = io.Copy(line, m.stream)
	}
	report, _ := json.Marshal(m.stop()) // its types cannot fail
	line.End(report)
	select {
	case <-carried:
	case <-time.After(linger):
	}
	return nil
}
