package mounts

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// linksOn returns the text of each symbolic link that is passed on the way to a
// host path, by the link's own resolved path.
func linksOn(file string) map[string]string {
	links := map[string]string{}
	if !filepath.IsAbs(file) {
		// Not filepath.Abs: it drops "link/..", and keeps the links in $PWD, which are not passed again.
		cwd, _ := resolve(".")
		file = cwd + string(filepath.Separator) + file
	}
	top := filepath.VolumeName(file)
	split := func(p string) []string { return strings.Split(filepath.ToSlash(p[len(filepath.VolumeName(p)):]), "/") }
	done, rest := top+string(filepath.Separator), split(file)
	for hops := 0; len(rest) > 0 && hops < 255; {
		next := filepath.Join(done, rest[0])
		rest = rest[1:]
		target, err := os.Readlink(next)
		if err != nil {
			done = next
			continue
		}
		hops++
		if links[next] = target; filepath.IsAbs(target) {
			done = filepath.VolumeName(target) + string(filepath.Separator)
		}
		rest = append(split(target), rest...)
	}
	return links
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
