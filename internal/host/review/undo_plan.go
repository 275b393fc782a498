package review

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/workspace/journal"
)

// Why an entry is not put back.
var (
	ErrChangedSince = errors.New("it has changed since")
	errMixed        = errors.New("someone else changed it in the meantime too")
	errFolderGone   = errors.New("its folder cannot be opened")
)

// restore puts one path back as it was.
type restore struct {
	*Change
	// Was has the original's metadata, of which a Change has only a part.
	Was *journal.Entry `json:"was,omitzero"`
	// From is the path of the very file, which is to go from there.
	From Name `json:"from,omitzero"`
	// InPlace says that the entry has its content, and lacks only some metadata.
	InPlace bool `json:"in_place,omitzero"`
	// InGit says that git's rules apply. They do not in a repository that is taken away or put back whole.
	InGit bool `json:"in_git,omitzero"`

	source  source
	lost    bool // it has no source
	refused error
}

// onlyTimes reports whether r does no more than set the time of a folder, which is not worth a word.
func (r *restore) onlyTimes() bool { return r.InPlace && r.New.isDir() && r.Old.Mode == r.New.Mode }

// planner works out the net inverse of a history from how the host is now.
type planner struct {
	*history
	host     *host
	now      map[*trail]*journal.Entry
	unseen   map[*trail]error // why now is not known
	restores map[*trail]*restore
	done     map[*trail]bool // it has its original content already
}

func newPlanner(past *history, h *host) *planner {
	p := &planner{
		history: past, host: h, now: map[*trail]*journal.Entry{}, unseen: map[*trail]error{},
		restores: map[*trail]*restore{}, done: map[*trail]bool{},
	}
	for _, t := range past.trails {
		now, err := h.journalEntry(t.path)
		if p.now[t] = now; err != nil {
			p.unseen[t] = safefs.Bare(err)
		}
	}
	return p
}

// read sets the SHA-256 of the file that is at t now.
func (p *planner) read(t *trail) error {
	now := p.now[t]
	if now == nil || !now.Mode.IsRegular() || now.SHA256 != "" {
		return nil
	}
	at, err := p.host.find(t.path)
	if err != nil {
		return err
	}
	if at.info == nil || at.info.Size() != now.Size || factsOf(at.info).MTime != now.MTime {
		return ErrChangedSince
	}
	now.SHA256, err = at.sum(io.Discard)
	return err
}

// is reports whether the host has that version at t now.
func (p *planner) is(t *trail, e *journal.Entry) bool {
	if now := p.now[t]; e != nil && now != nil && e.SHA256 != "" && e.Size == now.Size {
		_ = p.read(t) // else it is known by its time
	}
	return sameVersion(e, p.now[t])
}

// plan decides what becomes of t. Most often the host has it as a step left it, and gets the original back.
func (p *planner) plan(t *trail) {
	now, r := p.now[t], &restore{Change: &Change{Path: t.path}}
	if was := t.original(); was != nil && special(was.Mode) && now != nil && special(now.Mode) {
		return
	} else if was != nil && !special(was.Mode) { // a socket or a pipe is of no use without its program
		r.Was = new(*was)
	}
	var lost error
	if r.Was != nil && r.Was.Mode.IsRegular() {
		r.source, lost = p.findSource(t, r.Was)
		r.lost = lost != nil
	}
	// own holds the states that the steps left and that the host has now.
	own := slices.DeleteFunc(t.versions(), func(e *journal.Entry) bool { return !p.is(t, e) })
	ours := slices.ContainsFunc(own, func(e *journal.Entry) bool { return sameBits(e, now) })
	switch {
	case p.unseen[t] != nil:
		r.refused = p.unseen[t]
	case p.is(t, r.Was):
		p.done[t], r.InPlace = true, true
		if now == nil || !planInPlace(t, r, now, own, ours) {
			return
		}
	case ours || len(own) > 0 && now.Mode.IsDir():
		r.refused = safefs.Bare(lost)
	case !t.changed():
		return
	case t.last().hasLeft && p.is(t, t.last().left) && sameBits(t.last().left, now):
		r.refused = errMixed
	default:
		r.refused = ErrChangedSince
	}
	if r.refused == nil {
		_ = p.read(t) // the stamp serves for a file that cannot be read, though the removal of a second name spoils that
	}
	if r.Old, r.New = entryOf(now), entryOf(r.Was); r.Old.isFile() {
		r.Old.MTime, r.Old.Stamp = 0, stamp{now.Ino, now.MTime, now.CTime}
	} else if r.Latest() == nil {
		if r.Old = entryOf(t.last().left); r.Old == nil {
			return
		}
	}
	p.restores[t] = r
}

// planInPlace reports whether there is more to say of an entry that has its original content.
// What someone else has done to its time or its owner stays.
func planInPlace(t *trail, r *restore, now *journal.Entry, own []*journal.Entry, ours bool) bool {
	was := r.Was
	if !sameBits(was, now) && !ours {
		r.refused = ErrChangedSince
		return slices.ContainsFunc(t.marks, func(m *mark) bool {
			return m.left != nil && m.left.Mode.Type() == was.Mode.Type() && !sameBits(was, m.left)
		})
	}
	if now.Mode.Type() == fs.ModeSymlink || !slices.ContainsFunc(own, func(e *journal.Entry) bool { return e.MTime == now.MTime }) {
		was.MTime = now.MTime
	}
	if !slices.ContainsFunc(own, func(e *journal.Entry) bool { return e.UID == now.UID && e.GID == now.GID }) {
		was.UID, was.GID = now.UID, now.GID
	}
	return !sameBits(was, now) || was.MTime != now.MTime || was.UID != now.UID || was.GID != now.GID
}

// destroys reports whether the file that is at t now is about to go.
func (p *planner) destroys(t *trail) bool {
	r := p.restores[t]
	return r != nil && r.refused == nil && !r.InPlace
}

// keepMoved refuses to destroy a file that was moved from a path to which it is not going back.
func (p *planner) keepMoved() {
	queue := slices.Clone(p.trails)
	for i := 0; i < len(queue); i++ {
		t := queue[i]
		was := t.original()
		if was == nil || !was.Mode.IsRegular() || was.Size == 0 || p.destroys(t) || p.done[t] {
			continue
		}
		if p.restores[t] == nil && sameVersion(was, p.now[t]) { // it was not named, and is back already
			continue
		}
		for _, stop := range follow(t).stops {
			if p.destroys(stop.trail) && p.is(stop.trail, stop.entry) {
				p.restores[stop.trail].refused = &MovedError{t.path}
				queue = append(queue, stop.trail)
			}
		}
	}
}

// MovedError is why a file stays where it was moved to.
type MovedError struct{ From Name }

func (*MovedError) Error() string { return "it was moved from a path that is not put back" }

// supply makes each content available to the applier, and returns all the restores in order.
// A file that was only moved gets no copy, if reader, which changes no mode, can reach it.
func (p *planner) supply(blobs *os.Root, reader *host) (all []*restore) {
	planned := map[Name]bool{}
	for _, t := range p.trails {
		r := p.restores[t]
		if r == nil {
			continue
		}
		planned[r.Path] = true
		for _, each := range append(p.missingFolders(r, planned), r) {
			all = append(all, each)
			each.Blob = len(all)
		}
		if !p.destroys(t) || !r.New.isFile() {
			continue
		}
		if from := r.source.host; from != nil && p.destroys(from) && !r.InGit && !p.restores[from].InGit { // git has an order of its own
			if old := p.restores[from].Old; old.Size == r.New.Size && old.Mode == r.New.Mode {
				if _, err := reader.find(from.path); err == nil {
					r.From = from.path
					continue
				}
			}
		}
		r.refused = safefs.Bare(p.store(r.Change, r.source, blobs))
	}
	p.keepMoved()
	return all
}
