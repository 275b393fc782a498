package mounts

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
)

// inside is Within for host paths.
func inside(p, dir string) bool { return slashpath.Within(filepath.ToSlash(p), filepath.ToSlash(dir)) }

func resolve(p string) (string, error) {
	abs, err := filepath.Abs(p)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(abs)
}

// resolveAll resolves as much of each path as exists.
func resolveAll(paths []string) []string {
	var out []string
	for _, p := range paths {
		for rest := ""; p != ""; p, rest = filepath.Dir(p), filepath.Join(filepath.Base(p), rest) {
			if resolved, err := resolve(p); err == nil {
				out = append(out, filepath.Join(resolved, rest))
				break
			}
			if p == filepath.Dir(p) {
				break
			}
		}
	}
	return out
}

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
		links[next] = target
		if filepath.IsAbs(target) {
			done = filepath.VolumeName(target) + string(filepath.Separator)
		}
		rest = append(split(target), rest...)
	}
	return links
}
