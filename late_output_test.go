package sable

import (
	"bytes"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sable/sable/internal/protocol"
)

func TestOutputThatIsNotStreamedAfterAStopIsNamed(t *testing.T) {
	// yamux pools its timers, and one cannot cross into or out of simulated time.
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		fake, stopped := newFake("floods", LevelContainer), make(chan struct{})
		fake.serve = func(request *protocol.Request, stream io.ReadWriteCloser) {
			switch request.Op {
			case protocol.OpStop:
				close(stopped)
				_, _ = stream.Write(frames(protocol.KindOK, ""))
			case protocol.OpCall:
				_, _ = stream.Write(frames(protocol.KindStarted, ""))
				<-stopped
				_, _ = stream.Write(bytes.Repeat(frames(protocol.KindStdout, strings.Repeat("x", 1<<16)), 1+maxLate>>16))
				_, _ = stream.Write(frames(protocol.KindExit, protocol.Exit{Stopped: protocol.ReasonTimeout}, protocol.KindOK, protocol.Listed{}))
			}
		}
		box, err := Open(t.Context(), fake.backend(), Spec{Limits: Limits{Timeout: time.Second}})
		if err != nil {
			t.Fatal(err)
		}
		defer box.Close()
		r, err := box.Exec(t.Context(), Command{Argv: []string{"x"}, Options: Options{Stdout: io.Discard}})
		if err != nil {
			t.Fatal(err)
		}
		if !strings.Contains(r.Hint, "only 8MiB of what it printed after the stop was streamed") {
			t.Errorf("the hint is %q", r.Hint)
		}
	})
}
