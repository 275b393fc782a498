package filesync

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/protocol"
)

// Why a change is missed.
var (
	errLocked      = errors.New("it is read-only")
	errTooMuch     = errors.New("the changes pass the disk limit")
	errTooMany     = errors.New("the folder is too deep, or has too many entries, to follow all its changes")
	errName        = errors.New("the host cannot have such an entry")
	errInterrupted = errors.New("the copy-back was interrupted")
	errUnreadable  = errors.New("it could not be read in the sandbox")
	errVanished    = errors.New("a background job moved or removed it while it was being copied")
	errKeepsMoving = errors.New("a background job keeps moving files before they can be copied, so this waits for a later call or the sandbox's end")
	errHolding     = errors.New("a change in it is pending")
	errHoldingHeld = fmt.Errorf("a change in it waits: %w", review.ErrHeld)
	errNotPushed   = errors.New("the host's version could not be stored in the sandbox")
)

// waits reports whether a change was missed only because another one was.
func waits(why error) bool {
	return review.Waits(why) || errors.Is(why, errHolding) || errors.Is(why, errKeepsMoving)
}

func storeFailure(err error) error {
	return fmt.Errorf("SABLE_HOME cannot hold it: %w", safefs.Bare(err))
}

// Miss is a change that did not reach the other side as it was made.
type Miss struct {
	Path   string // in the sandbox
	Change protocol.Change
	why    error
	detail string // from the sandbox
}

// Why says what stopped the change, in words of the host's own.
func (m Miss) Why(s errdefs.Spelling) string { return termsafe.Line(s.Message(m.why), 300) }

// Conflict reports whether the host had changed the entry too. The host's version
// stays, and the sandbox's, if there is one, lies beside it.
func (m Miss) Conflict() bool { return errors.Is(m.why, review.ErrConflict) }

// maxMisses bounds those that are named in an Outcome.
const maxMisses = 1000

// Outcome is what went wrong in the copying since the last one was taken.
type Outcome struct {
	// Count is the number of misses, and Misses names up to 1000. Those that only wait for others come last.
	Count  int
	Misses []Miss
	// Set is the id under which `sable changes` lists what is pending, or empty if it lists nothing.
	Set string
	// Unsaved is the number of pending files and links that only the sandbox has.
	Unsaved int
}

// Summary says how many changes were not copied.
func (out Outcome) Summary() string {
	if out.Count == 1 {
		return "1 change was not copied between the sandbox and the host's folder"
	}
	return fmt.Sprintf("%d changes were not copied between the sandbox and the host's folder", out.Count)
}

// Remedy says where those changes are, and how to finish them.
func (out Outcome) Remedy() string {
	var steps []string
	if slices.ContainsFunc(out.Misses, Miss.Conflict) {
		steps = append(steps, "where both changed a file the host's version stays, so merge the code's from *.sable-conflict-* beside it")
	}
	if slices.ContainsFunc(out.Misses, func(m Miss) bool { return waits(m.why) }) {
		steps = append(steps, "deletions and edits that may belong to a refused file wait with it")
	}
	if out.Unsaved > 0 {
		steps = append(steps, fmt.Sprintf("only the sandbox has %d of the files, and they end with it unless there is room for them first", out.Unsaved))
	}
	if out.Set != "" {
		steps = append(steps, fmt.Sprintf("on the host, `sable changes ls %s` lists what is pending, and `sable changes apply %[1]s` finishes what can be finished", out.Set))
	}
	if len(steps) == 0 {
		return "the host's entries are as they were, so see those that are flagged not_copied"
	}
	return strings.Join(steps, "; ")
}

// Outcome returns the misses since it was last called. A change that stays pending is
// reported again only if its path is in own, which holds what the caller has changed:
// a caller that runs at the same time may have been told of it first.
func (m *Syncer) Outcome(own ...string) Outcome {
	if m == nil {
		return Outcome{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outcomes++
	for _, guest := range own {
		for _, f := range m.folders {
			if rel, ok := f.find(guest); ok {
				if c := m.pending[f.target.Path(rel)]; c != nil && !c.isHeld() && c.reportedIn != 0 && c.reportedIn != m.outcomes {
					c.reportedIn = m.outcomes
					m.miss(c.miss())
				}
			}
		}
	}
	out := m.outcome()
	m.missed, m.causes, m.effects = 0, nil, nil
	return out
}

func (m *Syncer) outcome() Outcome {
	all := slices.Concat(m.causes, m.effects)
	out := Outcome{Count: m.missed, Misses: all[:min(len(all), maxMisses)]}
	for _, c := range m.pending {
		if m.intake.Lists(c.Change) {
			out.Set = m.intake.ID()
		}
		if c.hasContent() && !m.intake.Has(c.Change) && !errors.Is(c.why, errVanished) {
			out.Unsaved++
		}
	}
	return out
}

func (c *change) miss() Miss {
	return Miss{Path: c.folder.guestPath(c.rel), Change: protocol.Change(c.Kind()), why: c.why}
}

func (m *Syncer) miss(miss Miss) {
	m.missed++
	switch {
	case waits(miss.why):
		if len(m.effects) < maxMisses {
			m.effects = append(m.effects, miss)
		}
	case len(m.causes) < maxMisses:
		m.causes = append(m.causes, miss)
	case miss.Conflict():
		m.causes[maxMisses-1] = miss // a flood of other misses must not hide that there are conflicts
	}
}

func (m *Syncer) hasVanished() bool {
	for _, c := range m.pending {
		if errors.Is(c.why, errVanished) {
			return true
		}
	}
	return false
}

// reportPending reports the changes that have just become pending. A file that a background job has
// taken away is no miss, and what waits for it is one only if there is to be no other try.
func (m *Syncer) reportPending(final bool) {
	vanished := m.hasVanished()
	for _, c := range m.sorted() {
		blocked := vanished && waits(c.why)
		if c.reportedIn != 0 || c.isHeld() || errors.Is(c.why, errVanished) || blocked && !final {
			continue
		}
		c.reportedIn = m.outcomes + 1
		miss := c.miss()
		if blocked {
			miss.why = errKeepsMoving
		}
		m.miss(miss)
	}
}
