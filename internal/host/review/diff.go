package review

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/host/review/gitpatch"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/workspace/policy"
)

// Why a patch lacks a change, or some of it.
var (
	errNoOriginal    = errors.New("it changed on the host meanwhile; name it to compare the code's version with the host's")
	errEmptyFolder   = errors.New("a patch cannot hold an empty folder")
	errMode          = errors.New("a patch holds no mode but whether a file is executable")
	errGitsOwn       = errors.New("a patch holds the files, and not the commits; apply brings those")
	errGitRefuses    = errors.New("git refuses a link of that name")
	errNameProtected = errors.New("it is hidden or protected, and is never applied; name it to see the code's version")
	errOtherMount    = errors.New("it is not in the workspace; name it to get a patch for its own folder")
)

// Diff writes a patch of the changes at and beneath paths, or of all if there are
// none, and returns those. It tells omit of each that the patch does not show whole.
func (s *Set) Diff(w io.Writer, paths []string, omit func(*Change, error)) ([]*Change, error) {
	out := bufio.NewWriter(w)
	write := func(rel string, old, now *gitpatch.Side) error { return gitpatch.Write(out, rel, old, now) }
	chosen, err := s.compareEach(paths, "", write, omit)
	return chosen, cmp.Or(err, out.Flush())
}

// Sides gives show the two versions that a patch of one change compares. lacking says why it did not, or what they leave out.
func (s *Set) Sides(path Name, show func(old, now *gitpatch.Side) error) (lacking, err error) {
	each := func(_ string, old, now *gitpatch.Side) error { return show(old, now) }
	_, err = s.compareEach([]string{string(path)}, path, each, func(_ *Change, why error) { lacking = why })
	return lacking, err
}

// compareEach passes over all changes but the one at only, if that is set.
func (s *Set) compareEach(paths []string, only Name, show func(rel string, old, now *gitpatch.Side) error, omit func(*Change, error)) ([]*Change, error) {
	host, err := s.openHost()
	if err != nil {
		return nil, err
	}
	defer host.close()
	d := &differ{Set: s, host: host, judge: s.newJudge(host, true), only: only, show: show}
	chosen, err := d.judge.choose(paths)
	if err != nil || len(chosen.changes) == 0 {
		return nil, err
	}
	return chosen.changes, d.diff(chosen, omit)
}

func (d *differ) diff(chosen choice, omit func(*Change, error)) (err error) {
	s := d.Set
	d.chosen = chosen
	if sealed := s.Changes[0].Blob != 0; sealed {
		if d.contents, err = s.openContents(d.host); err != nil {
			return err
		}
		defer d.contents.close()
	} else {
		if d.view, err = s.openViews(false); err != nil {
			return unreadable(s.ID(), err)
		}
		defer d.view.close()
	}

	for i, c := range chosen.changes {
		if d.only != "" && c.Path != d.only {
			continue
		}
		d.judge.place(c)
		holdsMore := i+1 < len(chosen.changes) && holds(string(c.Path), chosen.changes[i+1])
		lacking, err := d.showSides(c, holdsMore)
		if err != nil {
			return fmt.Errorf("cannot read the change to %q: %w; try again", c.Path, safefs.Bare(err))
		} else if lacking != nil {
			omit(c, lacking)
		}
	}
	return nil
}

type differ struct {
	*Set
	chosen   choice
	only     Name
	show     func(rel string, old, now *gitpatch.Side) error
	judge    *judge
	host     *host
	contents *contents // if the set is sealed
	view     *host     // if not
}

func (d *differ) showSides(c *Change, holdsMore bool) (lacking, err error) {
	switch {
	case c.Flag == FlagUnread:
		return errUnread, nil
	case c.Flag == FlagGit && d.only != "": // it is for a person to read, and in no patch that git could apply
	case c.heldBack():
		return ErrHeld, nil
	case c.GitDir() != "":
		return nil, nil
	case c.place.InGit():
		return errGitsOwn, nil
	case c.Flag == FlagProtected && !d.chosen.names(c):
		return errNameProtected, nil
	case path.IsAbs(string(c.Path)) && (!d.chosen.names(c) || slices.Contains(d.chosen.paths, ".")):
		return errOtherMount, nil
	case c.New.isLink() && strings.EqualFold(path.Base(string(c.Path)), ".gitmodules"):
		return errGitRefuses, nil
	case c.Old.isDir() != c.New.isDir() && !holdsMore:
		lacking = errEmptyFolder
	case modeLost(c):
		lacking = errMode
	}
	old, err := d.original(c)
	if errors.Is(err, errNoOriginal) {
		return errNoOriginal, nil
	} else if err != nil {
		return nil, err
	}
	defer old.close()
	now, err := side(c.New, func() (dirEntry, error) {
		if d.contents != nil {
			return d.contents.find(c)
		}
		return d.view.find(c.Path)
	})
	if errors.Is(err, ErrMissing) {
		return ErrMissing, nil
	} else if err != nil {
		return nil, err
	}
	defer now.close()
	_, rel := d.host.walker(c.Path)
	return lacking, d.show(rel, old.Side, now.Side)
}

// modeLost reports whether a patch would leave a mode unsaid that a reviewer should know of.
func modeLost(c *Change) bool {
	switch {
	case c.New == nil || c.New.isLink():
		return false
	case c.Old == nil || c.Old.Mode.Type() != c.New.Mode.Type():
		return c.New.Mode&0o002 != 0
	case c.New.isDir():
		return true
	}
	changed := c.Old.Mode ^ c.New.Mode
	return changed&^0o111 != 0 || changed != 0 && changed&0o100 == 0
}

// original opens the version that the code started from. Failing that, for a
// change that was named, it opens what the host has now.
func (d *differ) original(c *Change) (opened, error) {
	// A patch may be passed on, so it shows only what the code saw of a secret.
	if seen, ok := d.judge.substitute(c); ok && !seen.Mode.IsDir() {
		return opened{Side: &gitpatch.Side{Mode: seen.Mode, Content: io.NewSectionReader(bytes.NewReader(seen.Content), 0, int64(len(seen.Content)))}}, nil
	} else if c.place.Sight != policy.Shown || c.Flag == FlagProtected && c.Old.isFile() && c.Old.SHA256 == "" {
		return opened{}, nil
	}
	if d.contents != nil && c.Old.isFile() {
		if stored, err := side(c.Old, func() (dirEntry, error) { return d.contents.blobs.find(Name(c.blob("old"))) }); err == nil {
			return stored, nil
		}
	}
	onHost := func() (dirEntry, error) { return d.host.find(c.Path) }
	at, err := onHost()
	switch named := d.chosen.names(c); {
	case err == nil && at.holds(c.Old), !c.Old.isFile() && !named:
		return side(c.Old, onHost)
	case !named:
		return opened{}, errNoOriginal
	case at.info == nil: // the host has no such file, or no way to it
		return opened{}, nil
	}
	now, err := at.entry()
	if err != nil {
		return opened{}, err
	}
	return side(now, onHost)
}

// opened is one side of a file's patch.
type opened struct {
	*gitpatch.Side
	file io.Closer
}

func (o opened) close() {
	if o.file != nil {
		o.file.Close()
	}
}

// side opens e. If it is a file, it must be where find says, with the content that e names.
func side(e *Entry, find func() (dirEntry, error)) (opened, error) {
	switch {
	case e.isLink():
		return opened{Side: &gitpatch.Side{Mode: fs.ModeSymlink, Content: io.NewSectionReader(strings.NewReader(string(e.Link)), 0, int64(len(e.Link)))}}, nil
	case !e.isFile():
		return opened{}, nil
	}
	at, err := find()
	if err != nil {
		return opened{}, err
	}
	file, err := at.open()
	if err != nil {
		return opened{}, err
	}
	sum, err := safefs.Sum(io.Discard, file, e.Size)
	if err == nil && e.SHA256 != "" && sum != e.SHA256 {
		err = safefs.ErrMoved
	}
	if err != nil {
		file.Close()
		return opened{}, err
	}
	return opened{&gitpatch.Side{Mode: e.Mode, Content: io.NewSectionReader(file, 0, e.Size)}, file}, nil
}
