package guesttest

import (
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/testing/testenv"
)

// Timeout turns a guest that hangs into a failure.
const Timeout = time.Minute

// Guest is a running sable-guest. Methods that return no error end the test on one.
type Guest struct {
	// Stream is the host's end. Until Connect, it carries the frames of the set-up.
	Stream *os.File
	Cmd    *exec.Cmd

	t       *testing.T
	session *yamux.Session
	lastID  uint64
}

// Start runs sable-guest until the test ends. It inherits the files, from descriptor 3 on.
func Start(t *testing.T, attributes *syscall.SysProcAttr, files []*os.File, args ...string) *Guest {
	t.Helper()
	ours, theirs, err := fdpass.Pair(unix.SOCK_STREAM)
	Must(t, err)
	defer theirs.Close()
	cmd := exec.Command(os.Getenv("SABLE_GUEST"), args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles, cmd.SysProcAttr = theirs, theirs, os.Stderr, files, attributes
	err = cmd.Start()
	if err != nil && attributes != nil {
		testenv.That(t, false, "user namespaces: "+err.Error())
	}
	Must(t, err)
	hung := time.AfterFunc(Timeout, func() { _ = cmd.Process.Kill() })
	t.Cleanup(func() {
		ours.Close()
		_ = cmd.Wait() // the test may have waited already
		if !hung.Stop() {
			t.Error("the guest hung, and was killed")
		}
	})
	return &Guest{Stream: ours, Cmd: cmd, t: t}
}

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Config returns what a hello needs, given the guest's folder for drivers.
func Config(runtime string) *protocol.Config {
	config := &protocol.Config{Version: protocol.Version, Heartbeat: time.Hour, Memory: 1 << 30, Disk: 1 << 20, Pids: 64, OpenFiles: 64}
	config.Runtime = runtime
	return config
}

// Connect starts the session.
func (g *Guest) Connect() {
	g.t.Helper()
	var err error
	g.session, err = protocol.HostSession(g.Stream)
	Must(g.t, err)
}

// Open starts an operation. Closing the stream is the host's way to hang up on it.
func (g *Guest) Open(request protocol.Request) (*protocol.Conn, *yamux.Stream) {
	g.t.Helper()
	stream, err := g.session.OpenStream()
	Must(g.t, err)
	conn := protocol.NewConn(stream, protocol.MaxGuestFrame)
	Must(g.t, conn.SendJSON(protocol.KindRequest, request))
	return conn, stream
}

// Do carries out an operation whose only frame is its answer.
func (g *Guest) Do(request protocol.Request) error {
	g.t.Helper()
	conn, stream := g.Open(request)
	defer stream.Close()
	return conn.Expect(protocol.KindOK, nil)
}

// Shell returns a call that runs a line of sh.
func (g *Guest) Shell(line string) *protocol.Call {
	g.lastID++
	return &protocol.Call{ID: g.lastID, Argv: protocol.Texts([]string{"sh", "-c", line}), Env: []protocol.Text{"PATH=/usr/bin:/bin"}, Dir: "/"}
}

// Call is a call in progress, with what the guest has sent of it so far.
type Call struct {
	Conn           *protocol.Conn
	Stream         *yamux.Stream
	Stdout, Stderr string
	Exit           protocol.Exit
	Changes        []protocol.Entry

	t    *testing.T
	done bool
}

// Begin starts a call.
func (g *Guest) Begin(call *protocol.Call) *Call {
	g.t.Helper()
	conn, stream := g.Open(protocol.Request{Op: protocol.OpCall, Call: call})
	return &Call{Conn: conn, Stream: stream, t: g.t}
}

// Line reads until stdout has a whole line, and returns that line.
func (c *Call) Line() string {
	c.t.Helper()
	for !strings.Contains(c.Stdout, "\n") {
		if c.done {
			c.t.Fatalf("the call ended with no line: %+v, %s", c.Exit, c.Stderr)
		}
		Must(c.t, c.next())
	}
	line, _, _ := strings.Cut(c.Stdout, "\n")
	return line
}

// Wait reads to the call's end.
func (c *Call) Wait() *Call {
	c.t.Helper()
	for !c.done {
		Must(c.t, c.next())
	}
	c.Stream.Close()
	return c
}

func (c *Call) next() error {
	kind, payload, err := c.Conn.Recv()
	switch kind {
	case protocol.KindStdout:
		c.Stdout += string(payload)
	case protocol.KindStderr:
		c.Stderr += string(payload)
	case protocol.KindExit:
		return protocol.Decode(payload, &c.Exit)
	case protocol.KindEntries:
		var batch []protocol.Entry
		err = protocol.Decode(payload, &batch)
		c.Changes = append(c.Changes, batch...)
	case protocol.KindOK:
		c.done = true
	}
	return err
}

// Prints runs a line of sh, and compares its stdout.
func (g *Guest) Prints(line, want string) {
	g.t.Helper()
	if call := g.Begin(g.Shell(line)).Wait(); call.Stdout != want {
		g.t.Errorf("%s: got %q, want %q; stderr has %q", line, call.Stdout, want, call.Stderr)
	}
}
