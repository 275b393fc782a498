package filesync

import (
	"io/fs"

	"github.com/sable/sable/internal/protocol"
)

// This file helps a caller to list a call's changes, which the guest reports apart from the copy-back.

// Verdict is what is known of a change that the guest has listed.
type Verdict struct {
	// Judged says that the path is in a copy with a policy, which has given it Flag, if any.
	Judged bool
	Flag   string
	// Unlisted says that it is the host's own write, or git's bookkeeping.
	Unlisted bool
}

// Judge returns the verdict on each entry.
func (m *Syncer) Judge(entries []protocol.Entry) []Verdict {
	verdicts := make([]Verdict, len(entries))
	if m == nil {
		return verdicts
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, e := range entries {
		pushed, ok := m.pushed[e.Path]
		verdicts[i].Unlisted = ok && pushed.echoes(&e)
		for _, f := range m.folders {
			if rel, ok := f.find(string(e.Path)); ok && len(rel) <= maxPath && f.policy != nil && f.Writable {
				flag, listed := f.policy.Report(rel, e.Mode&fs.ModeType)
				verdicts[i] = Verdict{Judged: true, Flag: flag, Unlisted: verdicts[i].Unlisted || !listed}
			}
		}
	}
	return verdicts
}

// Holds reports whether the change at a path in the sandbox waits for a person.
func (m *Syncer) Holds(guest string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range m.folders {
		if rel, ok := f.find(guest); ok {
			c := m.pending[f.target.Path(rel)]
			return c != nil && c.isHeld()
		}
	}
	return false
}
