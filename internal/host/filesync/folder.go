package filesync

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sable/sable/internal/base/racy"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/workspace/discover"
	"github.com/sable/sable/internal/workspace/policy"
)

// folder is the host's side of one copy. An entry is known by its path from
// root, with slashes. A mount of a single file is a folder with that one entry.
type folder struct {
	mounts.Mount
	root         *os.Root
	target       review.Folder // as the intake knows it
	intake       *review.Intake
	only         string         // the single file's name
	policy       *policy.Policy // nil for a single file, which the user has named, and for a folder of Sable's own
	private      privatePaths
	repositories []string            // the git directories that the last scan found
	sightings    map[string]sighting // of the files that had not settled at the last scan
	covered      map[string]bool
	agreed       map[string]*record
	scans        int
	unlisted     int
}

// record is an entry as the host had it when both sides last agreed.
type record struct {
	info fs.FileInfo
	// mode and content are those of the sandbox's entry. content is a file's SHA-256 in hexadecimal, or a link's target.
	mode    fs.FileMode
	content string
	// substitute means that those are not the host's, since it is hidden or redacted.
	substitute bool
	// absent means that the code has removed a folder which the host must keep.
	absent bool
	// isRacy means that a write soon after could have left info as it is.
	isRacy bool
	// stale means that the sandbox is to get the host's entry again.
	stale bool
	// staged is a digest of what an index stages, and linked the change time at which a file's other names were last looked at.
	staged string
	linked int64
	scan   int // the last that saw it
}

func newRecord(info fs.FileInfo, content string) *record {
	return &record{info: info, mode: info.Mode(), content: content, isRacy: info.Mode().IsRegular() && racy.Wait(info.ModTime()) > 0}
}

func openFolder(mount mounts.Mount, config *Config) (f *folder, err error) {
	f = &folder{Mount: mount, private: privatePaths{has: map[string]bool{}}, covered: map[string]bool{}, agreed: map[string]*record{}}
	for _, guest := range config.Covered {
		if rel, ok := strings.CutPrefix(guest, mount.Guest+"/"); ok {
			f.covered[rel] = true
		}
	}
	dir, name := mount.Host, "."
	if !mount.Dir {
		dir, name = filepath.Split(mount.Host)
		f.only = name
	}
	if f.root, err = os.OpenRoot(dir); err != nil {
		return nil, err
	}
	if info, err := f.root.Lstat(name); err != nil || !mount.ID.Is(info) {
		f.root.Close()
		return nil, safefs.ErrMoved
	}
	if mount.Dir && mount.Rules.Host != "" && !mount.Own {
		f.policy = policy.New(mount.Rules, policy.InRoot{Root: f.root})
		discover.Walk(f.root, f.policy)
	}
	return f, nil
}

// guestPath returns where the sandbox has an entry.
func (f *folder) guestPath(rel string) string {
	if f.only != "" || rel == "." {
		return f.Guest
	}
	return f.Guest + "/" + rel
}

// find is the reverse of guestPath. It refuses what is not this folder's, and any path that is not plain.
func (f *folder) find(guest string) (rel string, ok bool) {
	if f.only != "" {
		return f.only, guest == f.Guest
	}
	rel, ok = strings.CutPrefix(guest, f.Guest+"/")
	if !ok || rel == "" || path.Clean("/"+rel) != "/"+rel || strings.ContainsRune(rel, 0) {
		return "", false
	}
	for dir := rel; dir != "."; dir = path.Dir(dir) {
		if f.covered[dir] {
			return "", false
		}
	}
	return rel, true
}

// lookUp returns the host's entry rel, or whether that is known to be missing.
// seen holds the folders that it has looked at.
func (f *folder) lookUp(walker *safefs.Walker, rel string, seen map[string]fs.FileInfo) (info fs.FileInfo, missing bool) {
	if parent := path.Dir(rel); parent != "." {
		above, known := seen[parent]
		if !known {
			above, missing = f.lookUp(walker, parent, seen)
			if above == nil && !missing {
				return nil, false
			}
			seen[parent] = above
		}
		if above == nil || !above.IsDir() {
			return nil, above == nil
		}
	}
	_, info, err := walker.Lstat(rel)
	if err != nil {
		return nil, errors.Is(err, fs.ErrNotExist)
	}
	return info, false
}

// agree records that the host has a change. info is its entry now, or nil.
func (f *folder) agree(c *change, info fs.FileInfo) {
	switch {
	case info == nil:
		delete(f.agreed, c.rel)
	case c.isFile():
		f.agreed[c.rel] = newRecord(info, c.New.SHA256)
		f.noteStaged(c.rel)
	default:
		f.agreed[c.rel] = newRecord(info, filepath.FromSlash(string(c.New.Link)))
	}
}

// restore has the next push give the sandbox the host's version of an entry.
func (f *folder) restore(rel string) {
	if agreed := f.agreed[rel]; agreed != nil {
		agreed.stale = true
	}
}

// adopt takes the host's entry as the right one, after a person has applied or discarded c.
func (f *folder) adopt(c *change) {
	walker := safefs.Walker{Root: f.root, Step: safefs.Descend}
	defer walker.Back() //nolint:errcheck // only a Leave can fail
	dir, info, err := walker.Lstat(c.rel)
	applied := c.New == nil && errors.Is(err, fs.ErrNotExist)
	if c.New != nil && err == nil && info.Mode().Type() == c.New.Mode.Type() {
		content, err := contentOf(dir, path.Base(c.rel), info)
		applied = err == nil && filepath.ToSlash(content) == c.New.SHA256+string(c.New.Link)
	}
	switch {
	case !applied || c.displaced || c.Flag == review.FlagProtected:
		f.restore(c.rel)
	case c.place.Sight == policy.Hidden: // the host's is hidden from now on, and the code keeps its own
		delete(f.agreed, c.rel)
		f.private.set(c.rel, c.hasContent())
	default:
		f.agree(c, info)
	}
}

// openFile opens a regular file that is directly in dir.
func openFile(dir *os.Root, name string) (*os.File, fs.FileInfo, error) {
	seen, err := dir.Lstat(name)
	if err != nil {
		return nil, nil, err
	}
	return safefs.Open(dir, name, seen)
}

// contentOf returns what a record would hold for an entry that is directly in dir.
func contentOf(dir *os.Root, name string, info fs.FileInfo) (string, error) {
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		return dir.Readlink(name)
	case !info.Mode().IsRegular():
		return "", nil
	}
	file, opened, err := openFile(dir, name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return safefs.Sum(io.Discard, file, opened.Size())
}

// sumOf is contentOf for a file that has been read.
func sumOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}
