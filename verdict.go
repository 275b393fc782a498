package sable

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sable/sable/internal/capture"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/wire"
)

// Exit codes that are Sable's verdict rather than the program's.
const (
	exitOutOfTime = 124
	exitCancelled = 130
	exitKilled    = 137
)

// result puts together all that is known of a call that has ended.
func (c *call) result(exit *wire.Exit, sandboxLost bool) *Result {
	c.box.outlet.unwatch(c.id)
	r := &Result{
		ID: c.id, SandboxID: c.box.ID(), Signal: inert.Line(exit.Signal, 16), Isolation: c.box.Isolation(),
		StateLost: exit.StateLost || sandboxLost && c.request.Cell != nil, SandboxLost: sandboxLost,
		LimitsHit: []Limit{}, Results: []Display{}, Truncated: []string{}, Files: c.files.sorted(), Network: c.network.connections(),
		Usage: Usage{WallMS: milliseconds(exit.Wall)},
	}
	r.Status, r.ExitCode = verdict(exit)
	if exit.CPU >= 0 {
		r.Usage.CPUMS = new(milliseconds(exit.CPU))
	}
	if exit.CPUSampled && c.request.CPUTime > 0 {
		r.Isolation.Weakened = append(r.Isolation.Weakened, Weakness{
			Guard: "cpu_time", HeldBy: "sampling",
			Detail: "no cgroup counted this call alone, so brief processes that nothing waits for may be missed",
		})
	}
	if exit.Peak > 0 {
		r.Usage.PeakMemoryBytes = &exit.Peak
	}
	var outCut, errCut bool
	r.Stdout, r.StdoutRaw, r.StdoutBytes, outCut = text(c.stdout)
	r.Stderr, r.StderrRaw, r.StderrBytes, errCut = text(c.stderr)
	for _, shown := range c.reports.Results {
		r.Results = append(r.Results, Display(shown))
	}
	if e := c.reports.Error; e != nil && r.Status != StatusOK {
		r.Error = (*Exception)(e)
	}

	hit := func(limit Limit, was bool) {
		if was {
			r.LimitsHit = append(r.LimitsHit, limit)
		}
	}
	hit(LimitMemory, exit.OOM)
	hit(LimitPids, exit.PidsHit)
	hit(LimitDisk, exit.DiskHit || exit.Stopped == wire.ReasonDisk)
	hit(LimitOutput, outCut || errCut)
	hit(LimitTimeout, r.Status == StatusTimeout)
	hit(LimitCPUTime, r.Status == StatusCPUTime)
	cut := func(field string, was bool) {
		if was {
			r.Truncated = append(r.Truncated, field)
		}
	}
	cut("stdout", outCut)
	cut("stderr", errCut)
	cut("results", c.reports.Truncated)
	cut("files", c.files.cut)
	cut("network", c.network.cut)
	r.Hint = c.hint(r, exit.Stopped)
	return r
}

// verdict goes by our own timers and the kernel's counters. A SIGKILL alone proves nothing.
func verdict(exit *wire.Exit) (Status, int) {
	code := exit.Code & 0xff
	switch {
	case exit.Stopped == wire.ReasonTimeout:
		return StatusTimeout, exitOutOfTime
	case exit.Stopped == wire.ReasonCPUTime:
		return StatusCPUTime, exitOutOfTime
	case exit.Stopped == wire.ReasonCancel:
		return StatusKilled, exitCancelled
	case exit.Stopped == wire.ReasonDisk:
		return StatusKilled, exitKilled
	case code == 0:
		return StatusOK, 0
	case exit.OOM && code == exitKilled: // a program that outlives a child's kill keeps its own code
		return StatusOutOfMemory, exitKilled
	case exit.Signal != "":
		return StatusKilled, code
	}
	return StatusError, code
}

func text(kept *capture.Buffer) (valid string, raw []byte, total int64, cut bool) {
	data, total, cut := kept.Bytes()
	if utf8.Valid(data) {
		return string(data), nil, total, cut
	}
	// Mapping replaces each invalid byte, where ToValidUTF8 would replace each run.
	return strings.Map(func(r rune) rune { return r }, string(data)), slices.Clip(data), total, cut
}

func milliseconds(d time.Duration) float64 { return float64(max(d, 0).Microseconds()) / 1000 }
