package packages

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/termsafe"
)

// All that is in a package layer's files is an install script's work, so no link there is followed.

// top returns the folder among a package layer's files that sandboxes get.
func (k Kind) top(files string) string {
	if k == NPM {
		return filepath.Join(files, "node_modules")
	}
	return files
}

// commit writes the record of the build in dir, which puts it into use, once all of it would survive a power cut.
func commit(dir string, r Record) (err error) {
	files := filepath.Join(dir, filesFolder)
	if info, err := os.Lstat(r.Kind.top(files)); err != nil || !info.IsDir() {
		return errdefs.Invalidf("%s reported success but left no folder of packages; check what %s does when it is installed", r.Kind, r.Want)
	}
	r.Size, r.Entries, err = seal(files)
	if err == nil && r.Transient {
		err = os.WriteFile(filepath.Join(dir, markFile), nil, 0o600)
	}
	if err == nil && r.Kind == NPM {
		err = os.WriteFile(filepath.Join(dir, scriptsFile), nil, 0o600)
	}
	if err != nil {
		return storeError(err)
	}
	r.IndexHash = r.Source
	r.Installed, r.Added = installed(files), time.Now().UTC()
	data, _ := json.Marshal(r) // its types cannot fail
	if err := os.WriteFile(filepath.Join(dir, lockFile), nil, 0o600); err != nil {
		return storeError(err)
	}
	return storeError(lockfile.Replace(filepath.Join(dir, recordFile), filepath.Join(dir, "draft"), data))
}

// seal lets anyone read all the files, as mounts.Mount.Sealed promises, and measures them.
func seal(files string) (size, entries int64, err error) {
	var flushing errgroup.Group
	flushing.SetLimit(64) // a journal commits them together
	err = filepath.WalkDir(files, func(file string, entry fs.DirEntry, err error) error {
		entries++
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() {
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
		flushing.Go(func() error { return chmodAndSync(file, mode) })
		return nil
	})
	return size, entries, errors.Join(err, flushing.Wait())
}

// chmodAndSync gives a file or folder its mode, and flushes it.
func chmodAndSync(file string, mode fs.FileMode) error {
	if runtime.GOOS == "windows" { // it has no modes, and flushes only what is open for writing
		return nil
	}
	f, err := os.Open(file)
	if err != nil {
		return err
	}
	return errors.Join(f.Chmod(mode), f.Sync(), f.Close())
}

// installed lists the packages that a package layer says it has. It is only for people to read.
func installed(files string) []string {
	const most = 2000
	found := []string{}
	add := func(name, version string) {
		if len(found) < most {
			found = append(found, termsafe.Line(name+" "+version, 100))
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
	for place, p := range lockedPackages(root) {
		add(strings.TrimPrefix(place, "node_modules/"), p.Version)
	}
	return append(found[:0], sorted(found)...)
}

type lockedPackage struct {
	Version          string
	HasInstallScript bool
}

// lockedPackages returns those of an npm layer, by their folders.
func lockedPackages(files *os.Root) map[string]lockedPackage {
	f, err := files.Open("package-lock.json")
	if err != nil {
		return nil
	}
	defer f.Close()
	var lock struct{ Packages map[string]lockedPackage }
	_ = json.NewDecoder(io.LimitReader(f, maxFile)).Decode(&lock)
	for place := range lock.Packages {
		if _, err := files.Lstat(place); err != nil { // those for other platforms are listed too
			delete(lock.Packages, place)
		}
	}
	return lock.Packages
}
