//go:build linux

package interp

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// session plays the guest to a stateful interpreter.
type session struct {
	*rig
	cmd            *exec.Cmd
	socket         *os.File
	lines          *bufio.Reader
	stdout, stderr int // pipes that do not block
}

func (r *rig) pipe() (int, *os.File) {
	var fds [2]int
	r.must(syscall.Pipe2(fds[:], syscall.O_CLOEXEC))
	r.must(syscall.SetNonblock(fds[0], true))
	w := os.NewFile(uintptr(fds[1]), "pipe")
	r.Cleanup(func() { syscall.Close(fds[0]); w.Close() })
	return fds[0], w
}

func drain(fd int, into *string) {
	buf := make([]byte, 1<<16)
	for {
		n, _ := syscall.Read(fd, buf)
		if n <= 0 {
			return
		}
		if len(*into) < 1<<20 {
			*into += string(buf[:n])
		}
	}
}

func (r *rig) start(args []string) *session {
	r.Helper()
	s := &session{rig: r}
	s.cmd, s.socket = r.command(args)
	s.stdout, s.cmd.Stdout = r.pipe()
	s.stderr, s.cmd.Stderr = r.pipe()
	r.must(s.cmd.Start())
	s.cmd.ExtraFiles[0].Close()
	r.Cleanup(func() { _ = s.cmd.Process.Kill(); _ = s.cmd.Wait() })
	s.lines = bufio.NewReader(s.socket)
	s.expect("ready\n")
	return s
}

func newSession(t *testing.T, language string) *session {
	r := newRig(t, language)
	return r.start(Interpreter(language, r.lib))
}

func (s *session) expect(want string) {
	s.Helper()
	if line, err := s.lines.ReadString('\n'); line != want {
		var stderr string
		drain(s.stderr, &stderr)
		s.Fatalf("got %q (%v), want %q\n%s", line, err, want, stderr)
	}
}

func (s *session) begin(code string) {
	s.Helper()
	_, err := s.socket.Write(CellWith(code, nil))
	s.must(err)
	s.expect("begin\n")
}

func (s *session) interrupt() { s.must(s.cmd.Process.Signal(os.Interrupt)) }

// end waits for the cell, and interrupts it once it has printed "go". The status is the last line, or "lost".
func (s *session) end() *outcome {
	o := &outcome{}
	status := make(chan string, 1)
	go func() {
		for {
			line, err := s.lines.ReadString('\n')
			if err != nil {
				line = "lost"
			}
			if err != nil || strings.HasPrefix(line, "done ") {
				status <- strings.TrimSpace(line)
				return
			}
			_, _ = io.WriteString(o, line)
		}
	}()
	for interrupted := false; o.status == ""; {
		select {
		case o.status = <-status:
		case <-time.After(2 * time.Millisecond):
		}
		drain(s.stdout, &o.stdout)
		drain(s.stderr, &o.stderr)
		if !interrupted && strings.HasPrefix(o.stdout, "go\n") {
			interrupted = true
			time.Sleep(20 * time.Millisecond)
			s.interrupt()
		}
	}
	return o
}

func (s *session) cell(code string) *outcome {
	s.Helper()
	s.begin(code)
	return s.end()
}

// step is a cell and what it must give. A text that starts with ~ need only be contained.
type step struct {
	code, main, stdout, stderr, error, traceback, status string
}

func matches(got, want string) bool {
	if part, ok := strings.CutPrefix(want, "~"); ok {
		return strings.Contains(got, part)
	}
	return got == want
}

func (s *session) check(steps ...step) {
	s.Helper()
	for _, want := range steps {
		if want.status == "" {
			want.status = map[bool]string{true: "done 0", false: "done 1"}[want.error == ""]
		}
		got, traceback := s.cell(want.code), ""
		if got.Error != nil {
			traceback = got.Error.Traceback
		}
		if got.status != want.status || got.errorName() != want.error || !matches(got.main(), want.main) ||
			!matches(got.stdout, want.stdout) || !matches(got.stderr, want.stderr) ||
			!strings.Contains(traceback, want.traceback) || strings.Contains(traceback+got.stderr, "sable_") {
			s.Errorf("cell %.200q: %s\nmain %.200q\nstdout %.200q\nstderr %.600q\n%.900s", want.code, got.status, got.main(), got.stdout, got.stderr, traceback)
		}
		if got.status == "lost" && want.status != "lost" {
			s.FailNow()
		}
	}
}

func TestInterpreterProtocol(t *testing.T) {
	for language, big := range map[string]string{
		"python":     "while True: display({'text/html': 'x' * 2**22}, raw=True)",
		"javascript": "for (;;) display({'text/html': 'x'.repeat(2**22)}, {raw: true})",
	} {
		t.Run(language, func(t *testing.T) {
			s := newSession(t, language)
			s.check(step{code: "x = 1", main: "~"}, step{code: ""},
				step{code: "y = '" + strings.Repeat("€", 1<<19) + "'; x", main: "1"})
			for range 20 {
				s.interrupt() // between cells
				time.Sleep(time.Millisecond)
				s.check(step{code: "x", main: "1"})
			}

			s.begin(big)
			_, err := s.lines.Peek(1) // the report is larger than the socket's buffer, so it is now half written
			s.must(err)
			s.interrupt()
			if got := s.end(); got.status != "done 130" || got.Error == nil {
				t.Errorf("interrupted in mid-report: %s, %v", got.status, got.Error)
			}
			s.check(step{code: "x", main: "1"})

			s.socket.Close()
			if err := s.cmd.Wait(); err != nil {
				t.Errorf("after the socket closed: %v", err)
			}
		})
	}
}
