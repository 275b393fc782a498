package sable

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sable/sable/internal/review"
	"github.com/sable/sable/internal/wire"
)

// hint tells a model what stopped it and what to try. It quotes nothing from
// the sandbox but the name of a denied host.
func (c *call) hint(r *Result, stopped wire.Reason) string {
	cause, remedy := c.network.explain(c.diagnose(r, stopped))
	loss := ""
	switch {
	case r.SandboxLost:
		loss = "the sandbox was lost with its files and variables"
	case r.StateLost:
		loss = "the interpreter was restarted, so its variables and imports are gone while files remain"
	}
	switch {
	case cause == "" && loss == "":
		return ""
	case cause == "":
		cause, remedy = strings.ToUpper(loss[:1])+loss[1:], "set up again what you need"
	case loss != "":
		cause += ", and " + loss
	}
	return cause + "; " + remedy + "."
}

func (c *call) diagnose(r *Result, stopped wire.Reason) (cause, remedy string) {
	limits := c.box.spec.Limits
	hit := func(limit Limit) bool { return slices.Contains(r.LimitsHit, limit) }
	says := func(message string) bool {
		return r.Status != StatusOK && (strings.Contains(r.Stderr, message) || r.Error != nil && strings.Contains(r.Error.Value, message))
	}
	unused := slices.IndexFunc(c.network.entries, isLookup) // a wrong port is refused within the sandbox
	const useLess = "work on less data at a time"
	switch {
	case r.Status == StatusTimeout && hit(LimitPids):
		return fmt.Sprintf("The code reached its limit of %d processes and threads, and then its time limit of %s", limits.Pids, c.request.Timeout), "start fewer at a time"
	case r.Status == StatusTimeout:
		return fmt.Sprintf("The code was stopped at its time limit of %s", c.request.Timeout), "make it faster, or split the work into shorter runs"
	case r.Status == StatusCPUTime:
		return fmt.Sprintf("The code was stopped at its CPU time limit of %s", c.request.CPUTime), "make it compute less, or split the work into shorter runs"
	case stopped == wire.ReasonCancel:
		return "The call was cancelled before the code ended", "run it again if it is still needed"
	case r.Status == StatusOutOfMemory:
		return "The code was killed at its memory limit of " + size(limits.Memory), useLess
	case stopped == wire.ReasonDisk:
		return "The code was stopped for writing more than its disk limit of " + size(limits.Disk), "write less, or delete files as you go"
	case hit(LimitMemory):
		return "A process was killed at the sandbox's memory limit of " + size(limits.Memory), useLess
	case hit(LimitPids):
		return fmt.Sprintf("The code reached its limit of %d processes and threads", limits.Pids), "start fewer at a time"
	case hit(LimitDisk):
		return "The code reached its disk limit of " + size(limits.Disk), "delete files that are no longer needed, or write less"
	case r.Error != nil && r.Error.Name == "MemoryError":
		return "The code asked for far more than its memory limit of " + size(limits.Memory), useLess
	case says("No space left on device") || says("ENOSPC"):
		return "The code seems to have reached its disk limit of " + size(limits.Disk), "write less at a time"
	case says("Too many open files") || says("EMFILE"):
		return fmt.Sprintf("The code seems to have reached its limit of %d open files", limits.OpenFiles), "close each file when done with it"
	case says("Read-only file system") || says("EROFS"):
		return "The code tried to change a read-only path", "write in the working directory or the temporary folder"
	case c.box.draft.Kind() == review.Overlay && (says("Invalid cross-device link") || says("EXDEV")):
		return "A rename crossed file systems, or moved a folder that the workspace's overlay cannot rename", "use mv or shutil.move"
	case says("Network is unreachable") || says("ENETUNREACH"):
		return "The code dialled an address to which the sandbox has no route", "do not retry, and use an allowed host by its name or work without the network"
	case unused >= 0 && (says("Connection refused") || says("ECONNREFUSED")):
		lookup := c.network.entries[unused]
		return fmt.Sprintf("A connection was refused, and %s is only %s", lookup.Host, lookup.Reason), "do not retry another port, and ask the operator for --allow-host HOST:PORT"
	case c.wantsScriptDeps(r):
		return "The dependencies in the script's inline metadata were not installed", "work without them, or ask the operator for --script-deps or --pip"
	case len(c.misses) > 0:
		return c.explainMisses()
	case c.files.uncollected:
		return "Some files were too large to collect, since " + size(maxCollected) + " is the most in all", "write smaller files, or use a workspace"
	case hit(LimitOutput):
		return "Only the start and the end of the output were kept, since it passed " + size(limits.Output), "print less, or write it to a file"
	}
	return "", ""
}
