// Package hostfs makes the image named "host": the machine's /usr, and a copy of what is public in its /etc.
//
// That anyone may read a file does not make it public, since pip.conf and its like hold tokens. rule_linux.go has the rule.
package hostfs

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
)

// Entry is a path in the image. It is a link if Link is set, and else a
// read-only view of the host's Source.
type Entry struct {
	Path, Source, Link string
	Hidden             []string // files beneath Source that are to be empty
}

var systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}

// System returns the folders of programs and libraries that this machine has.
func System() (entries []Entry) {
	for _, p := range systemDirs {
		info, err := os.Lstat(p)
		if err != nil {
			continue
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			entries = append(entries, Entry{Path: p, Source: p})
			continue
		}
		switch target, err := filepath.EvalSymlinks(p); {
		case err != nil:
		case p != "/usr" && slashpath.Within(target, "/usr"):
			entries = append(entries, Entry{Path: p, Link: target})
		default:
			entries = append(entries, Entry{Path: p, Source: target})
		}
	}
	return entries
}

// Libraries returns System, and what else it takes to load a program from there.
func Libraries() []Entry {
	entries := System()
	for _, p := range []string{"/etc/ld.so.cache", "/etc/alternatives"} {
		if source, err := filepath.EvalSymlinks(p); err == nil {
			entries = append(entries, Entry{Path: p, Source: source})
		}
	}
	return entries
}

// SearchPath returns the image's PATH: the usual folders, then the others beneath /usr that are on this
// process's PATH. A service has a short one, so the folders such as /usr/local/go/bin follow.
func SearchPath(usual string) string { return searchPath("", usual, os.Getenv("PATH")) }

func searchPath(root, usual, own string) string {
	more := strings.Split(own, ":")
	local, _ := os.ReadDir(root + "/usr/local") // it need not exist
	for _, e := range local {
		more = append(more, "/usr/local/"+e.Name()+"/bin")
	}
	search := strings.Split(usual, ":")
	for _, dir := range append(more, "/usr/games") {
		if dir = filepath.Clean(dir); !strings.HasPrefix(dir, "/usr/") || strings.Contains(dir, ":") || slices.Contains(search, dir) {
			continue
		}
		if info, err := os.Stat(root + dir); err == nil && info.IsDir() {
			search = append(search, dir)
		}
	}
	return strings.Join(search, ":")
}
