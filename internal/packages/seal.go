package packages

import (
	"cmp"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/storefile"
)

// All that is in a layer's files is an install script's work, so no link there is followed.

// top returns the folder among a layer's files that sandboxes get.
func (k Kind) top(files string) string {
	if k == NPM {
		return filepath.Join(files, "node_modules")
	}
	return files
}

// commit makes the build in dir count, once all of it would survive a power cut.
func commit(dir string, r Record) (err error) {
	files := filepath.Join(dir, filesFolder)
	if info, err := os.Lstat(r.Kind.top(files)); err != nil || !info.IsDir() {
		return fault.Invalidf("%s reported success but left no folder of packages; check what %s does when it is installed", r.Kind, r.Want)
	}
	if r.Size, r.Entries, err = seal(files); err == nil && r.Transient {
		err = os.WriteFile(filepath.Join(dir, markFile), nil, 0o600)
	}
	if err != nil {
		return storeError(err)
	}
	r.Installed, r.Added = installed(files), time.Now().UTC()
	data, _ := json.Marshal(r) // its types cannot fail
	if err := os.WriteFile(filepath.Join(dir, lockFile), nil, 0o600); err != nil {
		return storeError(err)
	}
	return storeError(storefile.Replace(filepath.Join(dir, recordFile), filepath.Join(dir, "draft"), data))
}

// seal lets anyone read all the files, as mounts.Mount.Sealed promises, and measures them.
func seal(files string) (size, entries int64, err error) {
	var flushing errgroup.Group
	flushing.SetLimit(64) // a journal commits them together
	err = filepath.WalkDir(files, func(file string, entry fs.DirEntry, err error) error {
		if entries++; err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		mode := fs.FileMode(0o644)
		if entry.IsDir() || info.Mode()&0o111 != 0 {
			mode = 0o755
		}
		if !entry.IsDir() {
			size += info.Size()
		}
		flushing.Go(func() error { return settle(file, mode) })
		return nil
	})
	return size, entries, cmp.Or(flushing.Wait(), err)
}

// settle gives a file or folder its mode, and flushes it.
func settle(file string, mode fs.FileMode) error {
	if runtime.GOOS == "windows" { // it has no modes, and flushes only what is open for writing
		return nil
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	return cmp.Or(f.Chmod(mode), f.Sync(), f.Close())
}

// installed lists the packages that a layer says it has. It is only for people to read.
func installed(files string) []string {
	const most = 2000
	found := []string{}
	add := func(name, version string) {
		if len(found) < most {
			found = append(found, inert.Line(name+" "+version, 100))
		}
	}
	root, err := os.OpenRoot(files)
	if err != nil {
		return found
	}
	defer root.Close()
	entries, _ := fs.ReadDir(root.FS(), "site-packages")
	for _, entry := range entries {
		if stem, ok := strings.CutSuffix(entry.Name(), ".dist-info"); ok {
			name, version, _ := strings.Cut(stem, "-")
			add(name, version)
		}
	}
	if f, err := root.Open("package-lock.json"); err == nil {
		defer f.Close()
		var lock struct {
			Packages map[string]struct{ Version string }
		}
		_ = json.NewDecoder(io.LimitReader(f, maxFile)).Decode(&lock)
		for place, p := range lock.Packages {
			if _, err := root.Lstat(place); err == nil { // those for other platforms are listed too
				add(strings.TrimPrefix(place, "node_modules/"), p.Version)
			}
		}
	}
	return append(found[:0], sorted(found)...)
}
