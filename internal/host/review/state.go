package review

import (
	"errors"
	"io/fs"
)

// State is how a change stands to the host's folder.
type State int

const (
	// Pending means that the host has the entry as the code found it.
	Pending State = iota
	// Present means that the host has it as the code left it.
	Present
	// Conflict means that the host has changed it in another way.
	Conflict
)

// States returns how each change stands to the host's folder.
func (s *Set) States() ([]State, error) {
	host, err := s.openHost()
	if err != nil {
		return nil, err
	}
	defer host.close()
	states := make([]State, len(s.Changes))
	j := s.newJudge(host, false)
	for i, c := range s.Changes {
		j.place(c)
		if states[i] = host.stateOf(c); states[i] == Conflict && c.GitDir() != "" {
			states[i] = Pending // these are merged
		}
	}
	return states, nil
}

func (h *host) stateOf(c *Change) State {
	at, err := h.find(c.Path)
	switch gone := absent(err); {
	case err == nil:
		return at.state(c)
	case gone && c.New == nil:
		return Present
	case c.Old == nil && (gone || errors.Is(err, fs.ErrPermission)):
		return Pending // its folder may be a change too
	}
	return Conflict
}

// state compares c with at, which is the host's entry at c's path.
func (at dirEntry) state(c *Change) State {
	// Only a change of a folder's mode depends on that mode.
	isDir, chmod := at.info != nil && at.info.IsDir(), c.Old.isDir() && c.New.isDir()
	holds := func(e *Entry) bool { return isDir && e.isDir() && !chmod || at.holds(e) }
	switch {
	case holds(c.New):
		return Present
	case holds(c.Old), c.clears() && at.info == nil:
		return Pending
	}
	return Conflict
}
