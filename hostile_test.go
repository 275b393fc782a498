package sable

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/protocol"
)

// frames encodes pairs of a kind and a payload: bytes as they are, all else as JSON.
func frames(pairs ...any) []byte {
	var out bytes.Buffer
	for conn := protocol.NewConn(&out, 0); len(pairs) > 0; pairs = pairs[2:] {
		if text, ok := pairs[1].(string); ok {
			_ = conn.Send(pairs[0].(protocol.Kind), []byte(text))
		} else {
			_ = conn.SendJSON(pairs[0].(protocol.Kind), pairs[1])
		}
	}
	return out.Bytes()
}

// FuzzGuestFrames answers each of the host's operations with arbitrary bytes.
func FuzzGuestFrames(f *testing.F) {
	entries := []protocol.Entry{{Path: "/workspace/a", Change: protocol.Created, Size: -1, SHA256: "zz"}, {Path: "\xff", Mode: 1 << 27, Target: "../.."}}
	f.Add(frames(protocol.KindEntries, entries, protocol.KindStarted, "", protocol.KindStdout, "out\xff", protocol.KindStderr, "err",
		protocol.KindReport, `{"type":"result","data":{"a":1}}`+"\n"+`{"type":"error","name":"E"}`+"\n",
		protocol.KindExit, protocol.Exit{Code: -1, Signal: "\x1b[2J", Stopped: "odd", Peak: -5, Wall: -1}, protocol.KindEntries, entries, protocol.KindOK, protocol.Listed{}))
	f.Add(frames(protocol.KindData, "content", protocol.KindEOF, ""))
	f.Add(frames(protocol.KindEntries, entries, protocol.KindOK, protocol.Listed{Truncated: true}))
	f.Add(frames(protocol.KindFailure, protocol.Failure{Classes: []string{"invalid"}, Message: "\x1b]0;title\a"}))
	f.Add(frames(protocol.KindStarted, "", protocol.KindFailure, protocol.Failure{Message: "late"}))
	f.Add([]byte{byte(protocol.KindStdout), 0xff, 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, answer []byte) {
		fake := newFake("fake", LevelContainer)
		fake.serve = func(_ *protocol.Request, stream io.ReadWriteCloser) { _, _ = stream.Write(answer) }
		ctx := t.Context()
		for _, operation := range []func(*Sandbox) error{
			func(box *Sandbox) error {
				r, err := box.Exec(ctx, Command{Argv: []string{"x"}, Options: Options{Collect: []string{"*"}}})
				if err != nil {
					return err
				}
				if _, err := json.Marshal(r); err != nil || r.ExitCode < 0 || r.ExitCode > 255 || len(r.Stdout) > 400 || strings.Contains(r.Signal+r.Hint, "\x1b") {
					t.Errorf("the result is %+v (%v)", r, err)
				}
				return nil
			},
			func(box *Sandbox) error { _, err := box.ReadFile(ctx, "a"); return err },
			func(box *Sandbox) error { _, err := box.ReadDir(ctx, "a"); return err },
			func(box *Sandbox) error { return box.WriteFile(ctx, "a", make([]byte, 300<<10)) },
		} {
			box, err := Open(ctx, fake.backend(), Spec{Limits: Limits{Output: 100}})
			if err != nil {
				t.Fatal(err)
			}
			if err := operation(box); err != nil && strings.ContainsAny(err.Error(), "\x1b\a") {
				t.Errorf("the error is not escaped: %q", err)
			}
			box.Close()
		}
		if fake.destroyed.Load() != fake.started.Load() {
			t.Error("a sandbox was not destroyed")
		}
	})
}

// FuzzEarlierFrames gives arbitrary bytes for the output outside any call, to a call that is told to wait for them.
func FuzzEarlierFrames(f *testing.F) {
	f.Add(frames(protocol.KindStdout, strings.Repeat("\xff", 900), protocol.KindReport, `{"type":"result","data":{"a":1}}`+"\n{", protocol.KindMark, protocol.Mark{Call: 1}))
	f.Add(frames(protocol.KindStderr, "err", protocol.KindMark, protocol.Mark{Call: 7}, protocol.KindMark, protocol.Mark{Call: 1}, protocol.KindMark, protocol.Mark{Call: 1}))
	f.Add(frames(protocol.KindMark, "{", protocol.KindExit, protocol.Exit{}))
	f.Fuzz(func(t *testing.T, earlier []byte) {
		fake := newFake("fake", LevelContainer)
		fake.earlier = earlier
		fake.serve = func(_ *protocol.Request, stream io.ReadWriteCloser) {
			_, _ = stream.Write(frames(protocol.KindStarted, "", protocol.KindExit, protocol.Exit{Marked: true}, protocol.KindOK, protocol.Listed{}))
		}
		box, err := Open(t.Context(), fake.backend(), Spec{Limits: Limits{Output: 100}})
		if err != nil {
			t.Fatal(err)
		}
		defer box.Close()
		r, err := box.Exec(t.Context(), Command{Argv: []string{"x"}})
		if err != nil && !errors.Is(err, ErrLost) {
			t.Errorf("got %v", err)
		}
		if _, err := json.Marshal(r); err != nil || r != nil && r.Earlier != nil && len(r.Earlier.Stdout+r.Earlier.Stderr) > 800 {
			t.Errorf("the result is %+v (%v)", r, err)
		}
	})
}

// FuzzGuestStream gives the host arbitrary bytes in place of the whole session.
func FuzzGuestStream(f *testing.F) {
	hello := frames(protocol.KindOK, protocol.Hello{Version: protocol.Version, Release: version.Stamp})
	f.Add(append([]byte{0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, byte(len(hello))}, hello...))
	f.Add([]byte{0, 2, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1})             // a ping
	f.Add([]byte{0, 0, 0, 1, 0, 0, 0, 2, 0xff, 0xff, 0xff, 0xff}) // a new stream, with 4 GiB of data
	f.Fuzz(func(t *testing.T, stream []byte) {
		fake := newFake("fake", LevelContainer)
		fake.raw = func(pipe net.Conn) {
			defer pipe.Close()
			_, _ = pipe.Read(make([]byte, 1))
			go func() { _, _ = io.Copy(io.Discard, pipe) }()
			_, _ = pipe.Write(stream)
		}
		if box, err := Open(t.Context(), fake.backend(), Spec{}); err == nil {
			_, _ = box.Exec(t.Context(), Command{Argv: []string{"x"}})
			box.Close()
		}
		if fake.destroyed.Load() != 1 {
			t.Errorf("destroyed %d times", fake.destroyed.Load())
		}
	})
}

// execOn runs a command, in simulated time, on a guest that answers it with reply and then stalls or dies.
func execOn(t *testing.T, fake *fakeBackend, reply []byte, stall bool, check func(*Result, error)) {
	// yamux pools its timers, and one cannot cross into or out of simulated time.
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		fake.serve = func(request *protocol.Request, stream io.ReadWriteCloser) {
			if request.Op == protocol.OpCall {
				_, _ = stream.Write(reply)
			}
			if stall {
				_, _ = io.Copy(io.Discard, stream)
			}
		}
		box, err := Open(t.Context(), fake.backend(), Spec{Limits: Limits{Timeout: time.Second}})
		if err != nil {
			t.Fatal(err)
		}
		defer box.Close()
		check(box.Exec(t.Context(), Command{Argv: []string{"x"}}))
		if _, err := box.Exec(context.Background(), Command{Argv: []string{"x"}}); !errors.Is(err, ErrLost) || fake.destroyed.Load() != 1 {
			t.Errorf("the sandbox lives on: %v", err)
		}
	})
}

func TestTheHostKeepsEveryDeadline(t *testing.T) {
	started := frames(protocol.KindStarted, "", protocol.KindStdout, "before")
	execOn(t, newFake("ignores the stop", LevelContainer), started, true, func(r *Result, err error) {
		if err != nil || r.Status != StatusTimeout || r.ExitCode != 124 || !r.SandboxLost || r.Stdout != "before" || r.Usage.CPUMS != nil {
			t.Errorf("got %+v, %v", r, err)
		}
	})
	for _, reply := range [][]byte{nil, frames(protocol.KindStarted, "", protocol.KindExit, protocol.Exit{})} {
		execOn(t, newFake("stalls before or after the call", LevelContainer), reply, true, func(r *Result, err error) {
			if !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), "stopped answering") {
				t.Errorf("got %+v, %v", r, err)
			}
		})
	}
}

func TestAGuestThatDies(t *testing.T) {
	fake := newFake("dies", LevelContainer)
	execOn(t, fake, frames(protocol.KindStarted, ""), false, func(r *Result, err error) {
		if !errors.Is(err, ErrLost) || !strings.Contains(err.Error(), `\x1b[2Jlog`) {
			t.Errorf("with no counter to say why: got %+v, %v", r, err)
		}
	})
	fake = newFake("hits the ceiling", LevelContainer)
	fake.oom = true
	execOn(t, fake, frames(protocol.KindStarted, ""), false, func(r *Result, err error) {
		if err != nil || r.Status != StatusOutOfMemory || r.ExitCode != 137 || !r.SandboxLost || !strings.Contains(r.Hint, "lost") {
			t.Errorf("at the ceiling: got %+v, %v", r, err)
		}
	})
}
