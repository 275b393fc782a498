package mirror

import (
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sable/sable/internal/mounts"
)

// folder is the host's side of one copy. An entry is known by its path from
// root, with slashes. A mount of a single file is a folder with that one entry.
type folder struct {
	mounts.Mount
	root     *os.Root
	only     string // the single file's name
	hide     []string
	masks    map[string]mounts.Mask
	covered  map[string]bool
	agreed   map[string]*record
	scans    int
	unlisted int
}

// record is an entry as the host had it when both sides last agreed.
type record struct {
	info    fs.FileInfo
	content string // a file's SHA-256 or a link's target
	// fresh means that a write soon after could have left info as it is.
	fresh bool
	scan  int // the last that saw it
}

func newRecord(info fs.FileInfo, content string) *record {
	step := 20 * time.Millisecond
	if info.ModTime().Nanosecond() == 0 { // a coarse clock, such as FAT's
		step = 2 * time.Second
	}
	return &record{info: info, content: content, fresh: info.Mode().IsRegular() && time.Since(info.ModTime()).Abs() < step}
}

var errMoved = errors.New("it was replaced while it was opened")

func openFolder(mount mounts.Mount, config *Config) (f *folder, err error) {
	f = &folder{Mount: mount, hide: config.Hide, masks: map[string]mounts.Mask{}, covered: map[string]bool{}, agreed: map[string]*record{}}
	for _, mask := range mount.Masks {
		f.masks[mask.Path] = mask
	}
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
		return nil, errMoved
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

// nameable reports whether the host has such a path. On Windows a backslash or a colon would make it another.
func nameable(rel string) bool {
	if runtime.GOOS != "windows" {
		return true
	}
	_, err := filepath.Localize(rel)
	return err == nil
}

// locked reports whether the sandbox may not change an entry.
func (f *folder) locked(rel string) bool {
	for ; rel != "."; rel = path.Dir(rel) {
		if _, ok := f.masks[rel]; ok {
			return true
		}
	}
	return !f.Writable
}

// judge masks an entry that the host has made or changed, as the scan before
// the start would have. So a secret stays hidden when its folder is renamed.
func (f *folder) judge(rel string, info fs.FileInfo) {
	switch {
	case f.only != "" || rel == ".":
	case slices.ContainsFunc(f.hide, func(glob string) bool { return mounts.Match(glob, f.guestPath(rel), rel) }):
		f.masks[rel] = mounts.Mask{Path: rel, Hide: true}
	case f.masks[rel].Hide:
	case f.agreed[rel] == nil && strings.EqualFold(path.Base(rel), ".git"), info.Mode().IsRegular() && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0:
		f.masks[rel] = mounts.Mask{Path: rel}
	}
}

// A Root follows links that stay inside it, and one of those could lead into
// .git. So each name is opened on its own, and must be what Lstat saw.

// enter opens a folder that is directly in dir.
func enter(dir *os.Root, name string, seen fs.FileInfo) (*os.Root, error) {
	if !seen.IsDir() {
		return nil, syscall.ENOTDIR
	}
	sub, err := dir.OpenRoot(name)
	if err != nil {
		return nil, err
	}
	if opened, err := sub.Stat("."); err != nil || !os.SameFile(seen, opened) {
		sub.Close()
		return nil, errMoved
	}
	return sub, nil
}

// openFile opens a regular file that is directly in dir.
func openFile(dir *os.Root, name string) (*os.File, fs.FileInfo, error) {
	seen, err := dir.Lstat(name)
	if err != nil {
		return nil, nil, err
	} else if !seen.Mode().IsRegular() {
		return nil, nil, errMoved
	}
	file, err := dir.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	opened, err := file.Stat()
	if err != nil || !os.SameFile(seen, opened) {
		file.Close()
		return nil, nil, errMoved
	}
	return file, opened, nil
}

// contentOf returns what a record would hold for an entry that is directly in dir.
func contentOf(dir *os.Root, name string, info fs.FileInfo) (string, error) {
	switch {
	case info.Mode()&fs.ModeSymlink != 0:
		return dir.Readlink(name)
	case !info.Mode().IsRegular():
		return "", nil
	}
	file, _, err := openFile(dir, name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return string(hash.Sum(nil)), err
}

// cursor opens the folders of a series of entries, and keeps the last way open.
type cursor struct {
	root  *os.Root
	step  func(dir *os.Root, rel string) (*os.Root, error) // opens rel, which is directly in dir
	names []string
	dirs  []*os.Root
}

// parent returns the folder that holds rel. It is good until the next call.
func (c *cursor) parent(rel string) (*os.Root, error) {
	names := strings.Split(rel, "/")
	names = names[:len(names)-1]
	same := 0
	for same < min(len(names), len(c.names)) && names[same] == c.names[same] {
		same++
	}
	c.back(same)
	dir := c.root
	if same > 0 {
		dir = c.dirs[same-1]
	}
	for i := same; i < len(names); i++ {
		sub, err := c.step(dir, strings.Join(names[:i+1], "/"))
		if err != nil {
			return nil, err
		}
		dir, c.names, c.dirs = sub, append(c.names, names[i]), append(c.dirs, sub)
	}
	return dir, nil
}

// back closes all but the first depth folders of the way.
func (c *cursor) back(depth int) {
	for _, dir := range c.dirs[depth:] {
		dir.Close()
	}
	c.names, c.dirs = c.names[:depth], c.dirs[:depth]
}

// descend is a cursor's step that takes a folder as it is.
func descend(dir *os.Root, rel string) (*os.Root, error) {
	info, err := dir.Lstat(path.Base(rel))
	if err != nil {
		return nil, err
	}
	return enter(dir, path.Base(rel), info)
}

// list returns a folder's entries by name.
func list(dir *os.Root) ([]fs.FileInfo, error) {
	file, err := dir.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	entries, err := file.Readdir(-1)
	slices.SortFunc(entries, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}
