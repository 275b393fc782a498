package review

import (
	"errors"
	"io"
	"maps"
	"slices"

	"github.com/sable/sable/internal/workspace/gitrepo"
)

var errStaged = errors.New("the host has staged changes of its own meanwhile; unstage them with `git reset`, and apply again")

// beginIndex locks the index until the refs have moved, as a commit does, and decides what becomes of one that the host has written.
// The checked-out commit never moves without it, or git would show that commit as undone.
func (g *gitOrder) beginIndex(c *Change) {
	with := g.checkout(c)
	err := g.refused[c]
	if err == nil {
		err = g.lock(lockOf(c))
	}
	if err == nil && c.New != nil && g.host.stateOf(c) == Conflict {
		switch own, refreshed := g.hostStaged(c); {
		case !own && (len(with) > 0 || refreshed || !g.checkoutMoved(c)):
			g.forced[c] = true
		case len(with) > 0:
			err = errStaged
		case g.beside:
			err = ErrConflict
		default: // the host's is the one that fits its commit, and the code has only staged files, which arrive by themselves
			g.applied[c] = nil
		}
	}
	if err == nil {
		return
	}
	g.refuse(c, err)
	for _, other := range with {
		if g.host.stateOf(other) == Pending && !errors.Is(err, ErrConflict) { // after a conflict the sandbox has the host's index again
			g.refuse(other, err)
		}
	}
}

// checkout returns the changes that move the commit which is checked out in c's git directory.
func (g *gitOrder) checkout(c *Change) []*Change {
	var found []*Change
	for _, p := range g.namingHead(c) {
		if other := g.byPath[p]; other != nil {
			found = append(found, other)
		}
	}
	return found
}

// namingHead returns the files that may say which commit that is, but for packed-refs.
func (g *gitOrder) namingHead(c *Change) []Name {
	return []Name{c.inGitDir("HEAD"), g.branch(c), c.inGitDir(gitrepo.TableList), g.repo(c).common(gitrepo.TableList)}
}

// hostStaged reports whether the host's index has something that is neither committed nor in the code's,
// and whether it is known to list what the code's does, or did at first.
func (g *gitOrder) hostStaged(c *Change) (own, refreshed bool) {
	repo := g.repo(c)
	list := func(into *gitrepo.Listing) func(*io.SectionReader) error {
		return func(content *io.SectionReader) (err error) {
			*into, err = repo.ListIndex(content)
			return err
		}
	}
	var codes, original gitrepo.Listing
	hosts, err := repo.ListIndex(nil)
	if err != nil || g.read(c, list(&codes)) != nil {
		return false, false // a split index; undo has the host's
	}
	if at, err := g.contents.blobs.find(Name(c.blob("old"))); err == nil && at.info != nil {
		_ = at.read(list(&original)) // the commit is compared instead
	}
	if maps.Equal(hosts, codes) || original != nil && maps.Equal(hosts, original) {
		return false, true
	}
	committed, err := repo.ListHead()
	for _, listing := range []gitrepo.Listing{hosts, committed} {
		for slot := range listing {
			own = own || hosts[slot] != committed[slot] && hosts[slot] != codes[slot]
		}
	}
	return own || err != nil, false
}

// checkoutMoved reports whether the host may have checked out or made another commit since the code saw its index.
func (g *gitOrder) checkoutMoved(c *Change) bool {
	return slices.ContainsFunc(append(g.namingHead(c), c.inGitDir("logs/HEAD"), g.repo(c).common("packed-refs")), func(p Name) bool {
		if p == "" {
			return false
		}
		at, err := g.host.find(p)
		return err == nil && at.info != nil && !at.info.ModTime().Before(g.since)
	})
}

// onlyGitsTraces reports whether the changes are no more than what git leaves when it is asked
// something, or is told to do something and then to undo it: objects, messages, and an index with other times.
func (c *comparer) onlyGitsTraces(views *host) bool {
	return !slices.ContainsFunc(c.Changes, func(change *Change) bool {
		switch change.gitPart() {
		case newFolder, object, packIndex, oldFolder:
			return false
		case newData, otherData:
			return !change.isGitNote()
		case reflog:
			return change.place.InGitDir() != "logs/HEAD"
		case index:
			return change.New == nil || c.stages(change, views)
		}
		return true
	})
}

// stages reports whether the code's index lists other files than the host's.
func (c *comparer) stages(change *Change, views *host) bool {
	w, _ := c.host.walker(change.Path)
	at, err := views.find(change.Path)
	if w == nil || err != nil {
		return true
	}
	same := false
	_ = at.read(func(content *io.SectionReader) error { // one that cannot be read is kept
		same = gitrepo.Open(w.Root, change.place.GitDir).StagesAs(content)
		return nil
	})
	return !same
}
