package agent

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/testing/guesttest"
	"github.com/sable/sable/internal/testing/testenv"
)

// The tests in this file drive the agent over its stream, without isolation, in folders of their own.

func TestMain(m *testing.M) { testenv.Main(m) }

var must = guesttest.Must

// connect starts an agent, and returns a config for its hello.
func connect(t *testing.T, inherited ...*os.File) (*guesttest.Guest, *protocol.Config) {
	t.Helper()
	runtime := t.TempDir()
	t.Cleanup(func() { // the agent leaves its folders read-only
		must(t, filepath.WalkDir(runtime, func(path string, _ fs.DirEntry, _ error) error { return os.Chmod(path, 0o700) }))
	})
	g := guesttest.Start(t, nil, inherited, "serve")
	g.Connect()
	return g, guesttest.Config(runtime)
}

func hello(g *guesttest.Guest, config *protocol.Config) error {
	return g.Do(protocol.Request{Op: protocol.OpHello, Config: config})
}

// serve starts an agent that is ready for calls.
func serve(t *testing.T, inherited ...*os.File) *guesttest.Guest {
	t.Helper()
	g, config := connect(t, inherited...)
	must(t, hello(g, config))
	return g
}

// state returns the state of a process as proc(5) has it, or 0 if it is gone.
func state(t *testing.T, pid string) byte {
	t.Helper()
	number, err := strconv.Atoi(pid)
	must(t, err)
	info, _ := readStat(number)
	return info.state
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > guesttest.Timeout/2 {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func TestHelloComesFirstAndOnce(t *testing.T) {
	g, config := connect(t)
	refused := func(what string, err error) {
		t.Helper()
		if _, ok := errors.AsType[*protocol.Failure](err); !ok {
			t.Errorf("%s got %v", what, err)
		}
	}
	refused("a stat before the hello", g.Do(protocol.Request{Op: protocol.OpStat, Path: "/"}))
	if err := hello(g, &protocol.Config{Version: protocol.Version + 1}); !errors.Is(err, protocol.ErrVersion) {
		t.Errorf("another version got %v", err)
	}
	must(t, hello(g, config))
	refused("a second hello", hello(g, config))
	refused("an unknown operation", g.Do(protocol.Request{Op: "unknown"}))
	refused("a call with no program", g.Do(protocol.Request{Op: protocol.OpCall, Call: &protocol.Call{}}))
	must(t, g.Do(protocol.Request{Op: protocol.OpStat, Path: "/"}))
}

func TestACallCarriesItsInputOutputAndExit(t *testing.T) {
	g := serve(t)
	request := g.Shell("cat; echo error >&2; exit 3")
	request.Stdin = true
	call := g.Begin(request)
	input := strings.Repeat("input\n", protocol.Chunk/4) // more than one frame
	_, err := call.Conn.Write([]byte(input))
	must(t, err)
	must(t, call.Conn.Send(protocol.KindEOF, nil))
	call.Wait()
	if call.Stdout != input || call.Stderr != "error\n" || call.Exit.Code != 3 || call.Exit.Signal != "" {
		t.Errorf("got %d bytes of %d, %q and %+v", len(call.Stdout), len(input), call.Stderr, call.Exit)
	}
	if exit := g.Begin(g.Shell("kill -TERM $$")).Wait().Exit; exit.Code != 143 || exit.Signal != "SIGTERM" {
		t.Errorf("a signal gave %+v", exit)
	}
}

func TestAProgramThatCannotRunExitsAsInAShell(t *testing.T) {
	g := serve(t)
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/data", nil, 0o644))
	for program, want := range map[string]int{"missing": 127, dir + "/missing": 127, "data": 126, dir + "/data": 126} {
		call := g.Begin(&protocol.Call{ID: 1, Argv: []protocol.Text{protocol.Text(program)}, Env: protocol.Texts([]string{"PATH=" + dir}), Dir: "/"}).Wait()
		if call.Exit.Code != want || !strings.Contains(call.Stderr, program) {
			t.Errorf("%s: got %d and %q, want %d", program, call.Exit.Code, call.Stderr, want)
		}
	}
}

func TestTheCodeGetsItsLimitsAndNoDescriptorOfTheGuests(t *testing.T) {
	leaked, err := os.Open(t.TempDir())
	must(t, err)
	defer leaked.Close()
	g := serve(t, nil, nil, leaked)
	g.Prints("ls /proc/$$/fd; ulimit -Hn; grep -E '^(SigIgn|NoNewPrivs|Seccomp):' /proc/self/status",
		"0\n1\n2\n64\nSigIgn:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n")
}

// orphan is a line of sh that starts a job with no parent in a session of its own, and prints its pid.
const orphan = "(setsid sleep 100 >/dev/null 2>&1 & echo $!); "

func TestAStopKillsTheCallsWholeTreeAndNoOther(t *testing.T) {
	g := serve(t)
	bystander := g.Begin(g.Shell(orphan)).Wait().Line()
	request := g.Shell(orphan + "exec sleep 100")
	call := g.Begin(request)
	pid := call.Line()
	must(t, g.Do(protocol.Request{Op: protocol.OpStop, ID: request.ID, Reason: protocol.ReasonTimeout}))
	if exit := call.Wait().Exit; exit.Stopped != protocol.ReasonTimeout || exit.Signal != "SIGKILL" {
		t.Errorf("got %+v", exit)
	}
	eventually(t, "the orphan is gone", func() bool { return state(t, pid) == 0 })
	if state(t, bystander) == 0 {
		t.Error("an earlier call's job was killed too")
	}
}

func TestTheGuestKeepsATimeoutThatTheHostForgets(t *testing.T) {
	g := serve(t)
	request := g.Shell("exec sleep 20")
	request.Timeout = time.Millisecond
	if exit := g.Begin(request).Wait().Exit; exit.Stopped != protocol.ReasonTimeout {
		t.Errorf("got %+v", exit)
	}
}

func TestPauseStopsTheCodeAndRefusesCalls(t *testing.T) {
	g := serve(t)
	pid := g.Begin(g.Shell(orphan)).Wait().Line()
	must(t, g.Do(protocol.Request{Op: protocol.OpPause}))
	eventually(t, "the job is stopped", func() bool { return state(t, pid) == 'T' })
	if err := g.Do(protocol.Request{Op: protocol.OpCall, Call: g.Shell("true")}); err == nil || errors.Is(err, protocol.ErrProtocol) {
		t.Errorf("a call during the pause was not refused: %v", err)
	}
	must(t, g.Do(protocol.Request{Op: protocol.OpResume}))
	eventually(t, "the job goes on", func() bool { return state(t, pid) == 'S' })
	g.Prints("echo again", "again\n")
}

func TestTheGuestAndItsCodeEndWithTheStream(t *testing.T) {
	g := serve(t)
	pid := g.Begin(g.Shell(orphan)).Wait().Line()
	g.Stream.Close()
	must(t, g.Cmd.Wait())
	if state(t, pid) != 0 {
		t.Error("a job outlived the guest")
	}
}

func TestTheGuestEndsWhenTheHostFallsSilent(t *testing.T) {
	g, config := connect(t)
	config.Heartbeat = 20 * time.Millisecond
	g.Open(protocol.Request{Op: protocol.OpHello, Config: config})
	if err := g.Cmd.Wait(); g.Cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("got %v", err)
	}
}

func TestACallReportsTheFilesThatItChanged(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"kept", "edited", "removed"} {
		must(t, os.WriteFile(dir+"/"+name, []byte("old"), 0o644))
	}
	g, config := connect(t)
	config.Tracked = []protocol.Text{protocol.Text(dir)}
	must(t, hello(g, config))
	request := g.Shell("echo newer >edited; rm removed; touch new brief; rm brief")
	request.Dir = protocol.Text(dir)
	var got []string
	for _, entry := range g.Begin(request).Wait().Changes {
		got = append(got, string(entry.Change)+" "+filepath.Base(string(entry.Path)))
	}
	slices.Sort(got)
	if want := []string{"created new", "deleted removed", "modified edited"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestOnlyAWholeUploadReplacesAFile(t *testing.T) {
	g := serve(t)
	dir := t.TempDir()
	file := dir + "/file"
	must(t, os.WriteFile(file, []byte("old"), 0o700))
	upload := func(content []byte, whole bool) error {
		conn, stream := g.Open(protocol.Request{Op: protocol.OpWrite, Path: protocol.Text(file)})
		_, _ = conn.Write(content) // the guest may have refused it already
		if whole {
			_ = conn.Send(protocol.KindEOF, nil)
		}
		stream.Close()
		return conn.Expect(protocol.KindOK, nil)
	}
	holds := func(want string) {
		t.Helper()
		var got bytes.Buffer
		conn, stream := g.Open(protocol.Request{Op: protocol.OpRead, Path: protocol.Text(file)})
		defer stream.Close()
		_, err := conn.WriteTo(&got)
		must(t, err)
		if got.String() != want {
			t.Errorf("the file has %.20q, want %q", got.String(), want)
		}
		g.Prints("cd "+dir+"; ls -A; stat -c %a file", "file\n700\n")
	}
	if err := upload([]byte("cut"), false); !errors.Is(err, errdefs.ErrInvalid) {
		t.Errorf("a cut upload got %v", err)
	}
	if err := upload(make([]byte, guesttest.Config("").Disk+1), true); !errors.Is(err, errdefs.ErrNoSpace) {
		t.Errorf("an upload above the disk limit got %v", err)
	}
	holds("old")
	must(t, upload([]byte("new"), true))
	holds("new")
}
