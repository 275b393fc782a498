package review

import (
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/review/gitpatch"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/policy"
)

// Why the two sides of a change that can be undone are not shown.
var (
	errHiddenFile = errors.New("it is a hidden file, or may hold tokens")
	errInGit      = errors.New("it is git's own")
	errNewLost    = errors.New("it has changed since, and the code's version was not kept")
)

// Past is a look at some steps, beside the host's folders as they are now. It changes neither.
type Past struct {
	planner *planner
	judge   *judge
	trails  map[Name]*trail
	chosen  map[string]bool // by a step's Dir
}

// Look opens the chosen steps, and the later ones, which have kept what the chosen left. hide has the globs
// of the files whose content is not to be shown. The caller must Close the result.
func (s *Steps) Look(hide []string) (*Past, error) {
	p := &Past{trails: map[Name]*trail{}, chosen: map[string]bool{}}
	for _, step := range s.Chosen {
		p.chosen[step.Dir] = true
	}
	past, err := readHistory(s.ID, s.Steps[max(slices.Index(s.Steps, s.Chosen[0]), 0):])
	if err != nil {
		return nil, err
	}
	set := &Set{header: header{Folders: past.folders}}
	for _, glob := range hide {
		set.Hide = append(set.Hide, Name(glob))
	}
	h := set.openWhatIsLeft()
	for _, step := range past.steps {
		step.infer(h)
	}
	for _, t := range past.trails {
		p.trails[t.path] = t
	}
	p.planner, p.judge = newPlanner(past, h), set.newJudge(h, true)
	return p, nil
}

// Close releases the folders.
func (p *Past) Close() { _ = p.planner.host.close() } // it changed no mode

// span returns the trail at a path, and how many of its marks reach to the last that a chosen step made.
func (p *Past) span(path Name) (t *trail, n int) {
	if t = p.trails[path]; t == nil {
		return nil, 0
	}
	for i, m := range t.marks {
		if p.chosen[m.step.Dir] {
			n = i + 1
		}
	}
	return t, n
}

// State says how the host has an entry that the steps changed. It is Pending once that has been undone, and Present for a folded git directory.
func (p *Past) State(path Name) State {
	t, n := p.span(path)
	if n == 0 {
		return Present
	}
	has := func(e *journal.Entry) bool { return p.planner.is(t, e) && sameBits(e, p.planner.now[t]) }
	switch {
	case p.planner.unseen[t] != nil:
	case has(t.marks[n-1].left):
		return Present
	case has(t.original()):
		return Pending
	}
	return Conflict
}

// Sides gives show an entry as the steps found it and as they left it. lacking says why it did not.
func (p *Past) Sides(path Name, show func(old, now *gitpatch.Side) error) (lacking, err error) {
	t, n := p.span(path)
	if n == 0 {
		return nil, errdefs.Invalidf("nothing at %q was changed; load the list of changes again", path)
	}
	left := t.marks[n-1].left
	c := &Change{Path: path, Old: entryOf(t.original()), New: entryOf(left)}
	if c.Latest() == nil {
		return nil, show(nil, nil)
	}
	p.judge.place(c)
	switch {
	case c.place.InGit():
		return errInGit, nil
	case c.place.Sight != policy.Shown:
		return errHiddenFile, nil
	}
	old, lacking := p.open(t.original(), func(e *journal.Entry) (source, error) { return p.planner.findSource(t, e) })
	if lacking != nil {
		return safefs.Bare(lacking), nil
	}
	defer old.close()
	now, lacking := p.open(left, func(e *journal.Entry) (source, error) {
		if p.planner.is(t, e) {
			return source{host: t}, nil
		}
		if n == len(t.marks) || !sameVersion(e, t.marks[n].found.Entry) {
			return source{}, errNewLost
		}
		later := &trail{path: path, marks: t.marks[n:]}
		p.planner.now[later] = p.planner.now[t]
		return p.planner.findSource(later, new(*later.original()))
	})
	if lacking != nil {
		return safefs.Bare(lacking), nil
	}
	defer now.close()
	return nil, show(old.Side, now.Side)
}

// open opens one version of an entry. If that is a file, find says which file starts with it.
func (p *Past) open(e *journal.Entry, find func(*journal.Entry) (source, error)) (o opened, err error) {
	if !entryOf(e).isFile() {
		return side(entryOf(e), nil)
	}
	o.Side = &gitpatch.Side{Mode: e.Mode, Content: io.NewSectionReader(strings.NewReader(""), 0, 0)}
	if e.Size == 0 {
		return o, nil
	}
	from, err := find(new(*e))
	if err != nil {
		return o, err
	}
	err = p.planner.use(from, func(at dirEntry) error {
		file, err := at.open()
		if err == nil {
			o.file, o.Content = file, io.NewSectionReader(file, 0, e.Size)
		}
		return err
	})
	return o, err
}
