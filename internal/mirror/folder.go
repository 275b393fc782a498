package mirror

import (
	"crypto/sha256"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/nolink"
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
		return nil, nolink.ErrMoved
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

// openFile opens a regular file that is directly in dir.
func openFile(dir *os.Root, name string) (*os.File, fs.FileInfo, error) {
	seen, err := dir.Lstat(name)
	if err != nil {
		return nil, nil, err
	}
	return nolink.Open(dir, name, seen)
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
