package mounts

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// WritableOnPath returns the writable host path that holds name or a link that leads to it, or "".
// A sandbox could have chosen the content of such a file.
func WritableOnPath(name string, writable []string) string {
	passed := slices.AppendSeq(resolveAll([]string{name}), maps.Keys(linksOn(name)))
	for _, dir := range resolveAll(writable) {
		if slices.ContainsFunc(passed, func(p string) bool { return inside(p, dir) }) {
			return dir
		}
	}
	return ""
}

// ReadWithin reads a file of up to limit bytes. Unless dir is empty, it must be a
// regular file that lies in dir, which is as WritableOnPath returned it. An error does not name the file.
func ReadWithin(name, dir string, limit int64) ([]byte, error) {
	f, err := OpenWithin(name, dir)
	var data []byte
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(io.LimitReader(f, limit+1))
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, inner.Err
	} else if int64(len(data)) > limit {
		return nil, fmt.Errorf("it is larger than %d MiB", limit>>20)
	}
	return data, err
}

// ResolveWithin returns name with no link in it. Unless dir is empty, that must lie in dir. An error does not name the file.
func ResolveWithin(name, dir string) (string, error) {
	target, err := resolve(name)
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		return "", inner.Err
	} else if err == nil && dir != "" && !inside(target, dir) {
		return "", fmt.Errorf("it leads out of %q, where code could have chosen the way, since that is mounted writable", dir)
	}
	return target, err
}

// StatWithoutLinks describes what ResolveWithin returned, and fails if a link has since appeared on the way from dir.
func StatWithoutLinks(name, dir string) (fs.FileInfo, error) {
	rel, err := filepath.Rel(dir, name)
	if dir == "" || err != nil || rel == "." {
		return os.Lstat(name)
	}
	at, err := os.OpenRoot(dir)
	for err == nil {
		first, rest, deeper := strings.Cut(rel, string(filepath.Separator))
		info, statErr := at.Lstat(first)
		if statErr != nil || !deeper {
			at.Close()
			return info, statErr
		}
		parent := at
		at, err = parent.OpenRoot(first)
		parent.Close()
		if err == nil {
			if opened, _ := at.Stat("."); !os.SameFile(opened, info) {
				at.Close()
				err = errors.New("its folder has just changed")
			}
		}
		rel = rest
	}
	return nil, err
}

// OpenWithin opens what ReadWithin would read.
func OpenWithin(name, dir string) (*os.File, error) {
	if dir == "" {
		return os.Open(name)
	}
	target, err := ResolveWithin(name, dir)
	if err != nil {
		return nil, err
	} else if target == dir { // a mount of a single file
		dir = filepath.Dir(dir)
	}
	rel, _ := filepath.Rel(dir, target) // both are absolute
	return OpenRegular(dir, rel)
}

// OpenRegular opens a regular file beneath dir. It follows no link out of dir, and does not wait for a pipe.
func OpenRegular(dir, rel string) (*os.File, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	f, err := root.OpenFile(rel, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		f.Close()
		return nil, errors.New("it is not a regular file")
	}
	return f, nil
}

// readStart returns the start of a regular file, or nil. A sandbox may have put
// a pipe or an endless file in its place.
func readStart(name string) []byte {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() { // opening a device may do something
		return nil
	}
	f, err := os.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	data, _ := io.ReadAll(io.LimitReader(f, 16<<10))
	return data
}
