package sable

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// hint tells a model what stopped it and what to try. It quotes nothing from
// the sandbox but the name of a denied host.
func (c *call) hint(r *Result, stopped protocol.Reason) (Cause, string) {
	if c.closure != nil {
		return "", capital(c.closure.Detail) + " during the call; its processes, files and variables are gone, so open a new one."
	}
	found := c.diagnose(r, stopped)
	code := found.code
	cause, remedy := c.network.Explain(found.cause, found.remedy)
	refusal := ""
	if stopped == protocol.ReasonCancel && c.refused.Err() != nil {
		refusal = capital(context.Cause(c.refused).Error()) + ". "
	}
	loss := ""
	switch {
	case r.SandboxLost:
		loss = "the sandbox was lost with its files and variables"
	case r.StateLost && c.request.Shell != nil:
		loss = shellLoss(c.restorable)
	case r.StateLost:
		loss = "the interpreter was restarted, so its variables and imports are gone while files remain"
	}
	if c.late == maxLate && (c.options.Stdout != nil || c.options.Stderr != nil) {
		loss = strings.TrimPrefix(loss+", and only "+bytesize.Format(maxLate)+" of what it printed after the stop was streamed", ", and ")
	}
	switch {
	case cause == "" && loss == "":
		return code, strings.TrimSpace(refusal)
	case cause == "":
		cause, remedy = capital(loss), "set up again what you need"
	case loss != "":
		cause += ", and " + loss
	}
	return code, refusal + cause + "; " + c.spelling.Text(remedy) + "."
}

func capital(clause string) string {
	_, n := utf8.DecodeRuneInString(clause)
	return strings.ToUpper(clause[:n]) + clause[n:]
}

const (
	useLessMemory     errdefs.Text = "work on less data or run fewer jobs at a time, or ask the operator for a larger {Limits.Memory}"
	useLessDisk       errdefs.Text = "delete files that are no longer needed, write less, or ask the operator for a larger {Limits.Disk}"
	useFewerProcesses errdefs.Text = "end those that are left over and start fewer at a time, or ask the operator for a larger {Limits.Pids}"
)

// diagnose goes by what Sable and the kernel have counted, and only then by the code's output.
func (c *call) diagnose(r *Result, stopped protocol.Reason) advice {
	limits := c.sandbox.spec.Limits
	hit := func(limit Limit) bool { return slices.Contains(r.LimitsHit, limit) }
	switch {
	case r.Status == StatusTimeout && hit(LimitPids):
		return advice{CauseLimit, fmt.Sprintf("The code reached its limit of %d processes and threads, and then its time limit of %s", limits.Pids, c.request.Timeout), useFewerProcesses}
	case r.Status == StatusTimeout:
		return c.ranOutOfTime()
	case r.Status == StatusCPUTime:
		return advice{CauseLimit, fmt.Sprintf("The code was stopped at its CPU time limit of %s", c.request.CPUTime), "split the work into shorter runs, or ask the operator for a longer {Limits.CPUTime}"}
	case stopped == protocol.ReasonCancel && c.refused.Err() != nil:
		return advice{} // the refusal has its own remedy
	case stopped == protocol.ReasonCancel:
		return advice{"", "The call was cancelled before the code ended", "run it again if it is still needed"}
	case c.starved:
		return advice{CauseHostMemory, "A process was killed because the machine, or the container that Sable runs in, ran out of memory while the sandbox was within its own limit", "try again, or ask the operator for more memory"}
	case r.Status == StatusOutOfMemory:
		return advice{CauseLimit, "The code was killed at its memory limit of " + bytesize.Format(limits.Memory), useLessMemory}
	case stopped == protocol.ReasonDisk:
		return advice{CauseLimit, "The code was stopped for writing more than its disk limit of " + bytesize.Format(limits.Disk), useLessDisk}
	case hit(LimitMemory):
		return advice{CauseLimit, "A process was killed at the sandbox's memory limit of " + bytesize.Format(limits.Memory), useLessMemory}
	case hit(LimitPids):
		return advice{CauseLimit, fmt.Sprintf("The code reached its limit of %d processes and threads", limits.Pids), useFewerProcesses}
	case c.refusals.Undo:
		return advice{CauseLimit, "A change was refused, since the call would destroy more than the " + bytesize.Format(c.sandbox.undo.Limit()) + " that is kept for undo", "delete or overwrite less in one call, or ask the operator for a larger {UndoSize} or for {NoUndo}"}
	case c.refusals.TooMany:
		return advice{CauseLimit, "A change was refused, since the call has changed more files in host folders than can be followed", "change fewer in one call"}
	case c.refusals.Other != "":
		return advice{"", "A change to a host folder was refused: " + termsafe.Line(c.refusals.Other, 200), "do not try to get around that"}
	case hit(LimitDisk):
		return advice{CauseLimit, "The code reached its disk limit of " + bytesize.Format(limits.Disk), useLessDisk}
	case r.Error != nil && r.Error.Name == "MemoryError":
		return advice{CauseLimit, "The code asked for far more than its memory limit of " + bytesize.Format(limits.Memory), useLessMemory}
	case r.Error != nil && r.Error.Name == "NoTypeScriptError":
		return advice{CauseNoTypeScript, "The sandbox has no compiler for this TypeScript", "write JavaScript, or ask the operator for {Packages.NPM} typescript"}
	case c.wantsScriptDeps(r):
		return advice{CauseScriptDeps, "The dependencies in the script's inline metadata were not installed", "work without them, or ask the operator for {Packages.ScriptDeps} or {Packages.Pip}"}
	}
	switch seen := c.readOutput(r); {
	case seen != advice{}:
		return seen
	case c.files.uncollected:
		return advice{"", "Some files were too large to collect, since " + bytesize.Format(maxCollected) + " is the most in all", "write smaller files, or use a workspace"}
	case hit(LimitOutput) && c.options.Stdout == nil: // a caller who streams has it all
		return advice{"", "Only the start and the end of the output were kept, since it passed " + bytesize.Format(limits.Output), "print less, or write it to a file"}
	}
	return advice{}
}

// ranOutOfTime names only the steps that this kind of call has.
func (c *call) ranOutOfTime() advice {
	most := c.sandbox.spec.Limits.MaxTimeout
	a := advice{CauseLimit, fmt.Sprintf("The code was stopped at its time limit of %s", c.request.Timeout), "unless it is stuck, "}
	if c.request.Timeout >= most {
		a.cause += ", which is the most that a call may ask for"
		a.remedy += "split the work into shorter runs, or ask the operator for a longer {Limits.MaxTimeout} and give the call that {Limits.Timeout}"
	} else {
		if most != Unlimited {
			a.cause += fmt.Sprintf(", and a call may ask for up to %s", most)
		}
		a.remedy += "run it again with a longer {Limits.Timeout}"
	}
	if c.request.Shell != nil {
		a.remedy += ", or run it in the background, as a server must be"
	}
	return a
}

// noteHeld adds to the hint that some changes have not reached the host, though nothing has failed.
func (c *call) noteHeld(r *Result) {
	flagged := func(flag string) bool {
		return slices.ContainsFunc(r.Files, func(f FileChange) bool { return f.Flag == flag })
	}
	if c.sandbox.draft == nil || c.sandbox.spec.Review || !flagged(policy.FlagHeld) && !flagged(policy.FlagGit) {
		return
	}
	r.Hint = strings.TrimSpace(r.Hint + " The changes that are flagged held or git are to files " + c.sandbox.whyHeld())
}

func (s *Sandbox) whyHeld() string {
	return "that the host's tools run unasked, or that may hold secrets, so only the sandbox has them " +
		"until the user applies them; `sable changes ls " + s.ID() + "` lists them on the host."
}

// WriteHint is [Result.Hint] for a file call that has written path. It is empty unless that change, unlike
// the others in its host folder, has not reached the host.
func (s *Sandbox) WriteHint(path string) string {
	m, rel := s.mountOf(s.absolute(path))
	if m == nil || s.draft == nil || s.spec.Review {
		return ""
	}
	switch rule := m.Rule(rel); {
	case rule.Waits():
		return "This change is held, as are all to files " + s.whyHeld()
	case !rule.Lands():
		return "Only the sandbox has this change, and the user's file stays as it was."
	}
	return ""
}
