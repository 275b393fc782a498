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
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// hint tells a model what stopped it and what to try. It quotes nothing from
// the sandbox but the name of a denied host.
func (c *call) hint(r *Result, stopped protocol.Reason) (Cause, string) {
	if c.closure != nil {
		return "", capital(c.closure.Detail) + " during the call; its processes, files and variables are gone, so open a new one."
	}
	code, cause, remedy := c.diagnose(r, stopped)
	cause, remedy = c.network.Explain(cause, remedy)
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

// errnoWords are how programs print system errors. The code's own output has nothing better
// to go by, so this is the one place that matches its wording, and only for a hint.
var errnoWords = map[string]string{
	"ENOSPC": "No space left on device", "EMFILE": "Too many open files", "EROFS": "Read-only file system",
	"EXDEV": "Invalid cross-device link", "ENETUNREACH": "Network is unreachable", "ECONNREFUSED": "Connection refused",
}

func (c *call) diagnose(r *Result, stopped protocol.Reason) (_ Cause, cause string, remedy errdefs.Text) {
	limits := c.sandbox.spec.Limits
	hit := func(limit Limit) bool { return slices.Contains(r.LimitsHit, limit) }
	says := func(errno string) bool {
		in := func(text string) bool {
			return strings.Contains(text, errno) || strings.Contains(text, errnoWords[errno])
		}
		return r.Status != StatusOK && (in(r.Stderr) || r.Error != nil && in(r.Error.Value))
	}
	unused := slices.IndexFunc(c.network.Entries, egress.Decision.IsLookup) // a wrong port is refused within the sandbox
	denied := slices.ContainsFunc(r.Network, func(c Connection) bool { return !c.Allowed })
	const useLess = "work on less data at a time"
	switch {
	case r.Status == StatusTimeout && hit(LimitPids):
		return CauseLimit, fmt.Sprintf("The code reached its limit of %d processes and threads, and then its time limit of %s", limits.Pids, c.request.Timeout), "start fewer at a time"
	case r.Status == StatusTimeout:
		return CauseLimit, fmt.Sprintf("The code was stopped at its time limit of %s", c.request.Timeout), "make it faster, or split the work into shorter runs"
	case r.Status == StatusCPUTime:
		return CauseLimit, fmt.Sprintf("The code was stopped at its CPU time limit of %s", c.request.CPUTime), "make it compute less, or split the work into shorter runs"
	case stopped == protocol.ReasonCancel && c.refused.Err() != nil:
		return "", "", "" // the refusal has its own remedy
	case stopped == protocol.ReasonCancel:
		return "", "The call was cancelled before the code ended", "run it again if it is still needed"
	case c.starved:
		return CauseHostMemory, "A process was killed because the machine, or the container that Sable runs in, ran out of memory while the sandbox was within its own limit", "try again, or ask the operator for more memory"
	case r.Status == StatusOutOfMemory:
		return CauseLimit, "The code was killed at its memory limit of " + bytesize.Format(limits.Memory), useLess
	case stopped == protocol.ReasonDisk:
		return CauseLimit, "The code was stopped for writing more than its disk limit of " + bytesize.Format(limits.Disk), "write less, or delete files as you go"
	case hit(LimitMemory):
		return CauseLimit, "A process was killed at the sandbox's memory limit of " + bytesize.Format(limits.Memory), useLess
	case hit(LimitPids):
		return CauseLimit, fmt.Sprintf("The code reached its limit of %d processes and threads", limits.Pids), "start fewer at a time"
	case c.refusals.Undo:
		return CauseLimit, "A change was refused, since the call would destroy more than the " + bytesize.Format(c.sandbox.undo.Limit()) + " that is kept for undo", "delete or overwrite less in one call, or ask the operator for a larger {UndoSize} or for {NoUndo}"
	case c.refusals.TooMany:
		return CauseLimit, "A change was refused, since the call has changed more files in host folders than can be followed", "change fewer in one call"
	case c.refusals.Other != "":
		return "", "A change to a host folder was refused: " + termsafe.Line(c.refusals.Other, 200), "do not try to get around that"
	case hit(LimitDisk):
		return CauseLimit, "The code reached its disk limit of " + bytesize.Format(limits.Disk), "delete files that are no longer needed, or write less"
	case r.Error != nil && r.Error.Name == "MemoryError":
		return CauseLimit, "The code asked for far more than its memory limit of " + bytesize.Format(limits.Memory), useLess
	case says("ENOSPC"):
		return CauseLimit, "The code seems to have reached its disk limit of " + bytesize.Format(limits.Disk), "write less at a time"
	case says("EMFILE"):
		return CauseLimit, fmt.Sprintf("The code seems to have reached its limit of %d open files", limits.OpenFiles), "close each file when done with it"
	case says("EROFS"):
		return "", "The code tried to change a read-only path", "write in the working directory or the temporary folder"
	case says("ENETUNREACH") && !denied:
		return "", "The code dialled an address to which the sandbox has no route", "do not retry, and use an allowed host by its name or work without the network"
	case unused >= 0 && says("ECONNREFUSED"):
		lookup := c.network.Entries[unused]
		if denied {
			return CausePortNotAllowed, "", ""
		}
		return CausePortNotAllowed, fmt.Sprintf("A connection was refused, and %s is only %s", lookup.Host, lookup.Reason), "do not retry another port, and ask the operator for {Network.AllowHosts} HOST:PORT"
	case r.Error != nil && r.Error.Name == "NoTypeScriptError":
		return CauseNoTypeScript, "The sandbox has no compiler for this TypeScript", "write JavaScript, or ask the operator for {Packages.NPM} typescript"
	case c.wantsScriptDeps(r):
		return CauseScriptDeps, "The dependencies in the script's inline metadata were not installed", "work without them, or ask the operator for {Packages.ScriptDeps} or {Packages.Pip}"
	case c.files.uncollected:
		return "", "Some files were too large to collect, since " + bytesize.Format(maxCollected) + " is the most in all", "write smaller files, or use a workspace"
	case hit(LimitOutput) && c.options.Stdout == nil: // a caller who streams has it all
		return "", "Only the start and the end of the output were kept, since it passed " + bytesize.Format(limits.Output), "print less, or write it to a file"
	}
	return "", "", ""
}

// noteHeld adds to the hint that some changes have not reached the host, though nothing has failed.
func (c *call) noteHeld(r *Result) {
	flagged := func(flag string) bool {
		return slices.ContainsFunc(r.Files, func(f FileChange) bool { return f.Flag == flag })
	}
	if c.sandbox.draft == nil || c.sandbox.spec.Review || !flagged(policy.FlagHeld) && !flagged(policy.FlagGit) {
		return
	}
	note := "The changes that are flagged held or git are to files that the host's tools run unasked, or that may hold secrets, so only the sandbox has them " +
		"until the user applies them; `sable changes ls " + c.sandbox.ID() + "` lists them on the host."
	r.Hint = strings.TrimSpace(r.Hint + " " + note)
}
