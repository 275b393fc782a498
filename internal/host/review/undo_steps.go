package review

import (
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/undo"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/policy"
)

// Steps is the steps of a sandbox, or of one of its calls.
type Steps struct {
	*undo.Sandbox
	Chosen []undo.Step
	Call   string
	Beside []string // the other calls that ran during those of Call, whose changes cannot be told from its own
}

// ErrNothingKept matches the failure to find steps by an id.
var ErrNothingKept = errors.New("nothing is kept")

// FindSteps returns the steps of the sandbox or the call whose id starts with prefix.
func FindSteps(prefix string) (*Steps, error) {
	if len(prefix) < shortestID {
		return nil, errdefs.Invalidf("%q is too short for an id; give at least %d characters of one that `sable changes ls` lists", prefix, shortestID)
	}
	all, err := undo.List()
	if err != nil {
		return nil, err
	}
	var found []*Steps
	for _, sandbox := range all {
		if strings.HasPrefix(sandbox.ID, prefix) {
			found = append(found, &Steps{Sandbox: sandbox, Chosen: sandbox.Steps})
		} else {
			found = append(found, callsOf(sandbox, prefix)...)
		}
	}
	switch len(found) {
	case 0:
		return nil, errdefs.Invalidf("%w for a sandbox or a call %q: it changed no host folder, ran with {NoUndo}, or its originals have gone for their age or for room; "+
			"`sable changes ls` lists what can be undone", ErrNothingKept, prefix)
	case 1:
		return found[0], nil
	}
	return nil, errdefs.Invalidf("more than one id starts with %q; give more of it", prefix)
}

func callsOf(sandbox *undo.Sandbox, prefix string) (found []*Steps) {
	for _, step := range sandbox.Steps {
		calls := headerOf(step).Calls
		for _, call := range calls {
			if !strings.HasPrefix(call, prefix) {
				continue
			}
			i := slices.IndexFunc(found, func(s *Steps) bool { return s.Call == call })
			if i < 0 {
				i, found = len(found), append(found, &Steps{Sandbox: sandbox, Call: call})
			}
			s := found[i]
			s.Chosen = append(s.Chosen, step)
			for _, other := range calls {
				if other != call && !slices.Contains(s.Beside, other) {
					s.Beside = append(s.Beside, other)
				}
			}
		}
	}
	return found
}

// Origin is the sandbox that the steps belong to, or whose steps they undid.
func (s *Steps) Origin() string { return headerOf(s.Chosen[0]).Sandbox }

// Calls yields each call that has steps in the sandbox, with the start of its first.
func (s *Steps) Calls() iter.Seq2[string, time.Time] {
	return func(yield func(string, time.Time) bool) {
		seen := map[string]bool{}
		for _, step := range s.Steps {
			for _, call := range headerOf(step).Calls {
				if !seen[call] && !yield(call, step.Began) {
					return
				}
				seen[call] = true
			}
		}
	}
}

// headerOf is empty for a log that cannot be read, which an undo of its sandbox reports.
func headerOf(step undo.Step) *journal.Header {
	if log, err := journal.OpenLog(step.Dir); err == nil {
		defer log.Close()
		if h, err := log.Read(nil); err == nil {
			return h
		}
	}
	return &journal.Header{}
}

// Summary is the net effect of some steps.
type Summary struct {
	// Origin is the sandbox that they belong to, or whose steps they undid.
	Origin, Tenant string
	Calls          []string // of the first
	Command        string   // of the first
	Began          time.Time
	Workspace      Name
	Changes        []*Change // with each git directory as one
}

// Summarize reads steps of the sandbox id. It leaves out those that are open.
func Summarize(id string, steps []undo.Step) (*Summary, error) {
	past, err := readHistory(id, steps)
	if err != nil || len(past.trails) == 0 {
		return &Summary{Origin: id}, err
	}
	first := past.steps[0]
	summary := &Summary{Origin: first.Sandbox, Tenant: first.Tenant, Calls: first.Calls, Command: first.Command, Began: first.Step.Began, Workspace: past.workspace()}
	if slices.ContainsFunc(past.steps, func(s *pastStep) bool { return !s.killed.IsZero() }) {
		h := (&Set{header: header{Folders: past.folders}}).openWhatIsLeft()
		defer h.close()
		for _, step := range past.steps {
			step.infer(h)
		}
	}
	for _, t := range past.trails {
		if c := (&Change{Path: t.path, Old: entryOf(t.original()), New: entryOf(t.last().left)}); t.changed() && c.Latest() != nil {
			summary.Changes = append(summary.Changes, c)
		}
	}
	summary.Changes = FoldGit(summary.Changes)
	return summary, nil
}

// FoldGit has one change stand for all those in a .git folder. They must be in order.
func FoldGit(changes []*Change) (folded []*Change) {
	for _, c := range changes {
		names := strings.Split(string(c.Path), "/")
		if i := slices.IndexFunc(names, policy.IsDotGit); i >= 0 && i < len(names)-1 {
			dir := &Entry{Mode: fs.ModeDir | 0o755}
			c = &Change{Path: Name(strings.Join(names[:i+1], "/")), Old: dir, New: dir}
			if len(folded) > 0 && folded[len(folded)-1].Path == c.Path {
				continue
			}
		}
		folded = append(folded, c)
	}
	return folded
}

// DiscardOriginals drops the closed steps of a sandbox, if record succeeds.
func DiscardOriginals(steps *Steps, record func(*Report) error) error {
	if steps.Call != "" {
		return errdefs.Invalidf("%s is a call, and originals are dropped for a whole sandbox; name %s", steps.Call, steps.ID)
	}
	h := headerOf(steps.Chosen[0])
	report := &Report{Action: OriginalsDiscarded, Sandboxes: []string{steps.ID}, Tenant: h.Tenant}
	if len(h.Folders) > 0 {
		report.Sandboxes, report.Workspace = []string{h.Sandbox}, Name(h.Folders[0].Host)
	}
	if err := record(report); err != nil {
		return fmt.Errorf("the audit record cannot be written, so nothing was discarded: %w", err)
	}
	return steps.Discard()
}
