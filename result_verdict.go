package sable

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/interp"
)

// Exit codes that are Sable's verdict rather than the program's.
const (
	exitOutOfTime = 124
	exitCancelled = 130
	exitKilled    = 137
)

// result puts together all that is known of a call that has ended.
func (c *call) result(exit *protocol.Exit, sandboxLost bool) *Result {
	c.sandbox.egress.unwatch(c.id)
	r := &Result{
		ID: c.id, SandboxID: c.sandbox.ID(), Signal: termsafe.Line(exit.Signal, 16), Isolation: c.sandbox.Isolation(),
		StateLost: exit.StateLost || sandboxLost && c.request.Cell != nil, SandboxLost: sandboxLost,
		LimitsHit: []Limit{}, Results: displays(&c.reports), Truncated: []string{}, Network: []Connection{},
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
	var outCut, errCut, filesCut bool
	r.Files, r.FileSummary, filesCut = c.files.report()
	r.Stdout, r.StdoutRaw, r.StdoutBytes, outCut = text(c.stdout)
	r.Stderr, r.StderrRaw, r.StderrBytes, errCut = text(c.stderr)
	for _, d := range c.network.Entries {
		r.Network = append(r.Network, connection(d))
	}
	if e := c.reports.Error; e != nil && r.Status != StatusOK {
		r.Error = (*Exception)(e)
	}

	var earlierCut bool
	if !c.options.SkipEarlier && (exit.Marked || sandboxLost) {
		r.Earlier, earlierCut = c.sandbox.earlier.take(c.earlier).result()
	}

	hit := func(limit Limit, was bool) {
		if was {
			r.LimitsHit = append(r.LimitsHit, limit)
		}
	}
	hit(LimitMemory, exit.OOM)
	hit(LimitPids, exit.PidsHit)
	hit(LimitDisk, exit.DiskHit || exit.Stopped == protocol.ReasonDisk)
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
	cut("error", r.Error != nil && c.reports.ErrorTruncated)
	cut("results", c.reports.Truncated || c.reports.Unfinished())
	cut("earlier", earlierCut)
	cut("files", filesCut)
	cut("network", c.network.Cut)
	r.Cause, r.Hint = c.hint(r, exit.Stopped)
	if exit.NotExecuted {
		r.Cause = CauseNotExecuted
	}
	c.failIfMissed(r)
	c.noteHeld(r)
	return r
}

// verdict returns a call's status and exit code. It goes by our own timers and the kernel's counters. A SIGKILL alone proves nothing.
func verdict(exit *protocol.Exit) (Status, int) {
	code := exit.Code & 0xff
	switch {
	case exit.Stopped == protocol.ReasonTimeout:
		return StatusTimeout, exitOutOfTime
	case exit.Stopped == protocol.ReasonCPUTime:
		return StatusCPUTime, exitOutOfTime
	case exit.Stopped == protocol.ReasonCancel:
		return StatusKilled, exitCancelled
	case exit.Stopped == protocol.ReasonDisk:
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

func text(kept *headtail.Buffer) (valid string, raw []byte, total int64, cut bool) {
	data, total, cut := kept.Bytes()
	if utf8.Valid(data) {
		return string(data), nil, total, cut
	}
	// Mapping replaces each invalid byte, where ToValidUTF8 would replace each run.
	return strings.Map(func(r rune) rune { return r }, string(data)), slices.Clip(data), total, cut
}

func milliseconds(d time.Duration) float64 { return float64(max(d, 0).Microseconds()) / 1000 }

func displays(reports *interp.Decoder) []Display {
	list := []Display{}
	for _, shown := range reports.Results {
		list = append(list, Display(shown))
	}
	return list
}

func connection(d egress.Decision) Connection {
	c := Connection{Host: d.Host, Allowed: d.Allowed, Reason: d.Reason}
	if d.Port != 0 {
		c.Port = &d.Port
	}
	return c
}
