package review

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/workspace/journal"
)

// The content of an original is the start of a file: one that a step has kept, or, if the
// steps only moved it, added to it or changed its metadata, one that is still on the host.

// whereabouts are the files that should start with an original.
type whereabouts struct {
	kept  string // the path of one in the store, if there is one
	stops []stop // else each place that it has been left in, the latest last
}

// stop is a path at which a file was, and how it was there.
type stop struct {
	trail *trail
	entry *journal.Entry
}

// follow traces the original of t, which is a file, through the steps.
func follow(t *trail) (w whereabouts) {
	queue := []*mark{t.marks[0]}
	next := func(after *mark, is func(*journal.Entry) bool) {
		marks := after.trail.marks
		if i := slices.Index(marks, after) + 1; i < len(marks) && is(marks[i].found.Entry) && !slices.Contains(queue, marks[i]) {
			queue = append(queue, marks[i])
		}
	}
	for i := 0; i < len(queue); i++ {
		m := queue[i]
		found := m.found.Entry
		if found.File == 0 {
			continue
		}
		kept := filepath.Join(m.step.Dir, strconv.Itoa(found.File))
		if _, err := os.Lstat(kept); !errors.Is(err, fs.ErrNotExist) {
			return whereabouts{kept: kept}
		} else if _, err := os.Lstat(m.step.Dir); err != nil { // evicted meanwhile, so the lack of a copy says nothing
			return whereabouts{kept: kept}
		}
		for _, to := range m.step.leftWith(found.File) {
			w.stops = append(w.stops, stop{to.trail, to.left})
			next(to, func(e *journal.Entry) bool { return sameVersion(e, to.left) })
		}
		// A step that was killed may never have got to it.
		next(m, func(e *journal.Entry) bool {
			return sameVersion(e, found) && (e.Ino == found.Ino || e.SHA256 != "" && found.SHA256 != "")
		})
	}
	return w
}

// source is where an original can be read. With neither field set, it is empty.
type source struct {
	kept string
	host *trail
}

const emptySHA256 = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"

var errLost = errors.New("its content was moved or added to, and that file has changed since")

// findSource looks for the content of want, which is the original of t, and sets its SHA-256.
func (p *planner) findSource(t *trail, want *journal.Entry) (source, error) {
	if want.Size == 0 {
		want.SHA256 = emptySHA256
		return source{}, nil
	}
	try := func(s source) error {
		sum, err := p.sumStart(s, want.Size)
		if err == nil && want.SHA256 != "" && sum != want.SHA256 {
			err = errDamaged
		} else if err == nil {
			want.SHA256 = sum
		}
		return err
	}
	w := follow(t)
	if w.kept != "" {
		return source{kept: w.kept}, try(source{kept: w.kept})
	}
	for _, stop := range w.stops {
		if want.SHA256 == "" && stop.entry.Size == want.Size {
			want.SHA256 = stop.entry.SHA256
		}
	}
	// Files that were swapped can be alike in size and time, so the very file that was found comes first.
	stops := slices.Concat(w.stops, []stop{{t, t.original()}})
	for _, sameInode := range []bool{true, false} {
		for _, stop := range stops {
			now := p.now[stop.trail]
			if now == nil || !now.Mode.IsRegular() || now.Size < want.Size || sameInode != (now.Ino == want.Ino) {
				continue
			}
			if s := (source{host: stop.trail}); (want.SHA256 != "" || p.is(stop.trail, stop.entry)) && try(s) == nil {
				return s, nil
			}
		}
	}
	return source{}, errLost
}

// use gives do the file of a source.
func (p *planner) use(s source, do func(dirEntry) error) error {
	if s.host != nil {
		at, err := p.host.find(s.host.path)
		if err != nil {
			return err
		}
		return do(at)
	}
	dir, err := os.OpenRoot(filepath.Dir(s.kept))
	if err != nil {
		return err
	}
	defer dir.Close()
	at, err := newWalker(dir, 0o500).find(Name(filepath.Base(s.kept)))
	if err != nil {
		return err
	}
	return do(at)
}

func (p *planner) sumStart(s source, size int64) (sum string, err error) {
	if s.host != nil && p.now[s.host].Size == size {
		err = p.read(s.host)
		return p.now[s.host].SHA256, err
	}
	err = p.use(s, func(at dirEntry) (err error) {
		sum, err = sumStart(io.Discard, at, size)
		return err
	})
	return sum, err
}

// sumStart is dirEntry.sum for the first size bytes.
func sumStart(w io.Writer, at dirEntry, size int64) (string, error) {
	file, err := at.open()
	if err != nil {
		return "", err
	}
	defer file.Close()
	return safefs.Sum(w, file, size)
}

// store puts the content of c's file where the applier looks for it.
func (p *planner) store(c *Change, s source, blobs *os.Root) error {
	if s == (source{}) {
		return blobs.WriteFile(c.blob("new"), nil, 0o600)
	}
	return p.use(s, func(at dirEntry) error {
		if s.kept != "" && at.info != nil && at.info.Size() == c.New.Size && linkAny(at, blobs, c.blob("new")) == nil {
			return nil
		}
		file, err := blobs.OpenFile(c.blob("new"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		}
		_, err = sumStart(file, at, c.New.Size) // the applier checks it
		return errors.Join(err, file.Close())
	})
}
