//go:build unix

package conformance

import (
	"errors"
	"io"
	"strings"

	"github.com/sable/sable"
)

const echoServer = `exec python3 -c '
import socket
server = socket.create_server(("127.0.0.1", 8123))
print("ready")
while True:
    peer, _ = server.accept()
    with peer:
        peer.sendall(peer.makefile("rb").read().upper())
'`

var backgroundCases = group{
	"input_output_and_end": func(c *check) {
		b := c.used()
		p := b.background("echo ready; cat; touch made")
		_, err := p.Write([]byte("one\n"))
		c.must(err)
		b.await(p, "one\n")
		c.must(p.CloseInput())
		r := b.outcome(p.Wait(c.Context())).prints("ready\none\n").changed("created /workspace/made")
		c.equal("id", r.ID, p.ID())
		if _, err := p.Write([]byte("late")); !errors.Is(err, sable.ErrInvalid) {
			c.Errorf("input after the end: %v", err)
		}
	},
	"signal": func(c *check) {
		b := c.used()
		p := b.background("trap 'echo caught; exit 5' USR1; echo ready; while :; do read -t 0.1; done")
		if err := p.Signal(c.Context(), "SIGNOPE"); !errors.Is(err, sable.ErrInvalid) {
			c.Errorf("an unknown signal: %v", err)
		}
		c.must(p.Signal(c.Context(), "SIGUSR1"))
		c.equal("stdout", b.outcome(p.Wait(c.Context())).ended(sable.StatusError, 5).Stdout, "ready\ncaught\n")
	},
	"ends_with_the_sandbox": func(c *check) {
		b := c.fresh()
		p := b.background("echo ready; sleep 900")
		c.must(b.Close())
		if r, err := p.Wait(c.Context()); !errors.Is(err, sable.ErrLost) && (err != nil || r.Status != sable.StatusKilled) {
			c.Errorf("got %s, %v", show(r), err)
		}
	},
	"terminal": func(c *check) {
		b := c.used()
		// Python notices a signal that comes just before a sleep only when that ends, so each is short.
		line := "[ -t 0 ] && [ -t 1 ] && stty size; read; stty size; exec python3 -c 'import time; print(\"asleep\"); [time.sleep(0.1) for _ in range(600)]'"
		p, err := b.Start(c.Context(), sable.Command{Argv: []string{"bash", "-c", line}, Terminal: &sable.TerminalSize{Rows: 30, Cols: 100}})
		c.must(err)
		b.await(p, "30 100\r\n")
		c.must(p.Resize(c.Context(), sable.TerminalSize{Rows: 40, Cols: 120}))
		_, err = p.Write([]byte("\r"))
		c.must(err)
		b.await(p, "40 120\r\nasleep")
		_, err = p.Write([]byte{3}) // Ctrl-C
		c.must(err)
		c.contains("the terminal", b.outcome(p.Wait(c.Context())).Stdout, "KeyboardInterrupt")
	},
	"terminal_lasts_until_the_exit": func(c *check) {
		b, reader := c.used(), "cat"
		if b.endlessTerminals() {
			reader = "head -c 10" // the end of the input must still deliver the unfinished line
		}
		command := sable.Command{Argv: []string{"sh", "-c", reader + " >/dev/null; exec sleep 0.3 </dev/null >/dev/null 2>&1"}, Terminal: &sable.TerminalSize{Rows: 9, Cols: 9}}
		command.Stdin, command.Timeout = strings.NewReader("no newline"), patience
		b.outcome(b.Exec(c.Context(), command)).ok()
	},
	"dial": func(c *check) {
		b := c.fresh()
		if _, err := b.Dial(c.Context(), 8123); !c.can.Network {
			c.equal("refused as unsupported", errors.Is(err, sable.ErrUnsupported), true)
			return
		} else if !errors.Is(err, sable.ErrInvalid) {
			c.Errorf("a port with no listener: %v", err)
		}
		b.background(echoServer)
		conn, err := b.Dial(c.Context(), 8123)
		c.must(err)
		defer conn.Close()
		_, err = io.WriteString(conn, strings.Repeat("abc", 400_000))
		c.must(errors.Join(err, conn.(interface{ CloseWrite() error }).CloseWrite()))
		reply, err := io.ReadAll(conn)
		c.must(err)
		c.equal("the reply", string(reply), strings.Repeat("ABC", 400_000))
	},
	"loopback_needs_no_network": func(c *check) {
		c.declared(c.can.Network, "Network")
		b := c.fresh().needs("curl")
		b.bash("echo hello > page; python3 -m http.server 8123 &").ok()
		c.eventually("the server answers", func() bool { return b.exec("curl", "-s", "localhost:8123/page").Stdout == "hello\n" })
	},
}
