package review

import (
	"bufio"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/sable/sable/internal/nolink"
	"github.com/sable/sable/internal/patch"
)

// Why a patch lacks a change, or some of it.
var (
	errNoOriginal  = errors.New("it changed on the host meanwhile; name it to compare the code's version with the host's")
	errEmptyFolder = errors.New("a patch cannot hold an empty folder")
	errMode        = errors.New("a patch holds no mode but whether a file is executable")
	errGitRefuses  = errors.New("git refuses a link of that name")
)

// Diff writes a patch of the changes at and beneath paths, or of all if there are
// none, and returns those. It tells omit of each that the patch does not show whole.
func (s *Set) Diff(w io.Writer, paths []string, omit func(*Change, error)) ([]*Change, error) {
	chosen, err := s.choose(paths)
	if err != nil || len(chosen.changes) == 0 {
		return nil, err
	}
	return chosen.changes, s.diff(w, chosen, omit)
}

func (s *Set) diff(w io.Writer, chosen choice, omit func(*Change, error)) (err error) {
	d := &differ{Set: s, chosen: chosen}
	if d.host, err = s.openHost(); err != nil {
		return err
	}
	defer d.host.close()
	if d.sealed = s.Changes[0].Blob != 0; d.sealed {
		d.stored, err = s.openStored(blobsDir, 0o500)
	} else {
		d.stored, err = s.openView(false)
	}
	if err != nil {
		return unreadable(s.ID(), err)
	}
	defer d.stored.close()

	out := bufio.NewWriter(w)
	for i, c := range chosen.changes {
		holdsMore := i+1 < len(chosen.changes) && holds(string(c.Path), chosen.changes[i+1])
		lacking, err := d.write(out, c, holdsMore)
		if err != nil {
			return cmp.Or(out.Flush(), fmt.Errorf("cannot read the change to %q: %w; try again", c.Path, nolink.Bare(err)))
		} else if lacking != nil {
			omit(c, lacking)
		}
	}
	return out.Flush()
}

type differ struct {
	*Set
	chosen       choice
	host, stored *way
	sealed       bool
}

func (d *differ) write(out io.Writer, c *Change, holdsMore bool) (lacking, err error) {
	switch {
	case c.Flag == FlagUnread:
		return errUnread, nil
	case !c.reviewed():
		return ErrHeld, nil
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
	rel := c.Path
	if d.sealed {
		rel = Name(c.blob("new"))
	}
	now, err := side(d.stored, rel, c.New)
	if err != nil {
		return nil, err
	}
	defer now.close()
	return lacking, patch.Write(out, string(c.Path), old.Side, now.Side)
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
	if d.sealed && c.Old.isFile() {
		if stored, err := side(d.stored, Name(c.blob("old")), c.Old); err == nil {
			return stored, nil
		}
	}
	at, err := d.host.find(c.Path)
	switch named := d.chosen.names(c); {
	case err == nil && at.holds(c.Old), !c.Old.isFile() && !named:
		return side(d.host, c.Path, c.Old)
	case !named:
		return opened{}, errNoOriginal
	case at.info == nil: // the host has no such file, or no way to it
		return opened{}, nil
	}
	now, err := at.entry()
	if err != nil {
		return opened{}, err
	}
	return side(d.host, c.Path, now)
}

// opened is one side of a file's patch.
type opened struct {
	*patch.Side
	file io.Closer
}

func (o opened) close() {
	if o.file != nil {
		o.file.Close()
	}
}

// side opens e. If it is a file, it must be at rel with the content that e names.
func side(in *way, rel Name, e *Entry) (opened, error) {
	switch {
	case e.isLink():
		return opened{Side: &patch.Side{Mode: fs.ModeSymlink, Content: io.NewSectionReader(strings.NewReader(string(e.Link)), 0, int64(len(e.Link)))}}, nil
	case !e.isFile():
		return opened{}, nil
	}
	at, err := in.find(rel)
	if err != nil {
		return opened{}, err
	}
	file, err := at.open()
	if err != nil {
		return opened{}, err
	}
	hash := sha256.New()
	if _, err = io.CopyN(hash, file, e.Size); err == nil && e.SHA256 != "" && hex.EncodeToString(hash.Sum(nil)) != e.SHA256 {
		err = nolink.ErrMoved
	}
	if err != nil {
		file.Close()
		return opened{}, err
	}
	return opened{&patch.Side{Mode: e.Mode, Content: io.NewSectionReader(file, 0, e.Size)}, file}, nil
}
