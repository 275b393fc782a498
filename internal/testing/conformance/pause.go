//go:build unix

package conformance

import (
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/sable/sable"
)

// ticks returns the size of the file of that name. It works while the sandbox is paused.
func (b *testSandbox) ticks() int64 {
	b.c.Helper()
	info, err := b.Stat(b.c.Context(), "ticks")
	b.c.must(err)
	return info.Size
}

var pauseCases = group{
	"pause_stops_the_code": func(c *check) {
		log := &recorder{}
		b := c.open(sable.Spec{Recorder: log})
		b.background("echo > ticks; setsid bash -c 'while :; do echo >> ticks; done' & echo ready; wait")
		c.eventually("the job writes", func() bool { return b.ticks() > 1 })
		c.must(errors.Join(b.Pause(c.Context()), b.Pause(c.Context())))
		c.equal("paused", b.Paused(), true)
		before := b.ticks()
		_, execErr := b.Exec(c.Context(), sable.Command{Argv: []string{"true"}})
		_, readErr := b.ReadFile(c.Context(), "ticks")
		for _, err := range []error{execErr, readErr, b.Mkdir(c.Context(), "d"), b.StopInterpreter(c.Context(), sable.Python, "")} {
			if !errors.Is(err, sable.ErrPaused) || !errors.Is(err, sable.ErrInvalid) {
				c.Errorf("a call while paused: %v", err)
			}
		}
		time.Sleep(300 * time.Millisecond) // a job that still ran would write meanwhile
		c.equal("the size of what the job wrote", b.ticks(), before)
		c.must(b.Close())
		c.equal("paused after the end", b.Paused(), false)
		c.nothingLeft(b.ID())
		c.equal("pauses in the record", slices.DeleteFunc(log.lines, func(line string) bool { return line != "paused" }), []string{"paused"})
	},
	"resume_keeps_all_state": func(c *check) {
		b := c.fresh()
		c.must(b.Resume(c.Context()))
		b.cell(sable.Python, "x = 41").ok()
		echo := b.background("echo ready; exec cat")
		c.must(b.Pause(c.Context()))
		c.must(b.Resume(c.Context()))
		c.equal("paused", b.Paused(), false)
		b.cell(sable.Python, "x + 1").gives("42")
		_, err := echo.Write([]byte("again\n"))
		c.must(err)
		b.await(echo, "again")
		b.bash(`kill -0 "$1"`, strconv.Itoa(echo.PID())).ok()
	},
	"a_cell_does_not_wait_for_a_paused_one": func(c *check) {
		b := c.open(sable.Spec{})
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			_, _ = b.RunCell(c.Context(), sable.Code{Source: "import time; open('begun', 'w').close(); time.sleep(600)"})
		}()
		c.eventually("the cell runs", func() bool {
			_, err := b.Stat(c.Context(), "begun")
			return err == nil
		})
		c.must(b.Pause(c.Context()))
		if _, err := b.RunCell(c.Context(), sable.Code{Source: "1"}); !errors.Is(err, sable.ErrPaused) {
			c.Errorf("got %v", err)
		}
		c.must(b.Close())
		<-ended
	},
	"usage_follows_the_code": func(c *check) {
		b := c.fresh()
		before, err := b.Usage(c.Context())
		c.must(err)
		b.cell(sable.Python, `import time
kept = b'x' * (64 << 20)
with open('file', 'wb') as f: f.write(b'x' * (4 << 20))
while time.process_time() < 0.3: pass`).ok()
		c.must(b.Pause(c.Context()))
		after, err := b.Usage(c.Context())
		c.must(err)
		if after.Memory-before.Memory < 48<<20 || after.Disk-before.Disk < 3<<20 || after.CPU-before.CPU < 100*time.Millisecond {
			c.Errorf("the usage went from %+v to %+v", before, after)
		}
	},
}
