package hostfs

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/sable/sable/internal/base/slashpath"
)

// The rule for /etc. Nothing is shown unless every user may read it, and its content is known to be public in one of these ways:
//
//   - An installed package shipped those very bytes, under any name. Of an edited file, the shipped text is shown if it is
//     still there: at the start of the file, or in the copy that the package manager left beside it.
//   - It is in one of the formats, and is written anew with only what that format is known to hold.
//   - It is a link to something that the image shows.
//
// A site can build packages too, so a shipped file is left out if its name or text suggests a credential.

// Bounds on a scan.
const (
	maxFile    = 4 << 20
	maxShown   = 64 << 20
	maxEntries = 100_000
)

// withheld are patterns for the names of files and folders that are left out whoever wrote them.
var withheld = []string{
	// These are made to hold logins, or addresses with a token in them.
	"pip.conf", "*npmrc", "*yarnrc*", "*condarc", "uv.toml", "gitconfig", "*netrc", "settings.xml", "auth.conf*", "sources.list*",
	"*.repo", "repositories", "environment*", "*.env", "*.key", "*password*", "*shadow*", "ssh", "machine-id",
	// These hold keys in forms that no search of the text would find.
	"*.p12", "*.pfx", "*.jks", "*.keystore", "*.keytab", "*htpasswd*", "*secret*", "*credential*", "*token",
	// A login shell would replace the sandbox's PATH by these.
	"profile", "profile.d", "bash.bashrc", "bashrc", "zsh*", "zprofile",
	// With its usual "multi on", localhost is ::1 first, and a client that tries one address misses a server on 127.0.0.1.
	"host.conf",
}

// shippedBeside are the endings under which package managers keep their version of a file that was edited.
var shippedBeside = []string{".dpkg-dist", ".ucf-dist", ".rpmnew", ".pacnew", ".apk-new"}

// item is a file or link in the copy of /etc.
type item struct {
	link    string
	content []byte
	mode    fs.FileMode
	exact   bool // the host's own file is as harmless as content
}

// scan is one look at a machine's /etc.
type scan struct {
	root    string // of the machine; "" but in tests
	shipped *shipped
	items   map[string]item // by absolute path
	secrets []string        // the files in /usr's own folders for settings that hold a credential

	// ofShipped has the shipped files that are shown and their folders, which are many, and which the owner may close to others.
	watched, ofShipped stamps
	entries, bytes     int
}

func scanEtc(root string, shipped *shipped) *scan {
	s := &scan{root: root, shipped: shipped, items: map[string]item{}, watched: stamps{}, ofShipped: stamps{}}
	s.watched.add(root + "/etc")
	s.folder("/etc")
	s.dropLooseLinks()
	for _, dir := range []string{"/usr/etc", "/usr/local/etc"} {
		s.findSecrets(dir)
	}
	return s
}

func (s *scan) folder(dir string) {
	before := stampOf(s.root + dir)
	entries, _ := os.ReadDir(s.root + dir) // what cannot be read is not shown
	for _, e := range entries {
		name := dir + "/" + e.Name()
		info, err := e.Info()
		s.entries++
		if err != nil || s.entries > maxEntries || matchesAny(withheld, e.Name()) {
			continue
		}
		var target string
		if info.Mode()&fs.ModeSymlink != 0 {
			if target, err = os.Readlink(s.root + name); err != nil {
				continue
			}
			s.watched[s.root+dir] = before
			if s.keepsLink(name, target) {
				s.items[name] = item{link: target}
				continue
			}
			// SUSE keeps its certificates in /var, and other systems the time zone.
			if info, err = os.Stat(s.root + name); err != nil || formatOf(name) == nil && name != "/etc/ssl/certs" {
				continue
			}
		}
		switch {
		case info.IsDir() && info.Mode()&0o005 == 0o005:
			seen, shown := stampOf(s.root+name), len(s.items)
			s.folder(name)
			if len(s.items) > shown {
				s.ofShipped[s.root+name] = seen
			}
		case info.Mode().IsRegular() && formatOf(name) != nil:
			s.watched[s.root+dir] = before
			s.formatted(name, target != "")
		case info.Mode().IsRegular():
			s.packaged(name)
		}
	}
}

// keepsLink reports whether a link leads into the image. An alternative may also lead to a toolchain that is mounted.
func (s *scan) keepsLink(name, target string) bool {
	target = resolve(name, target)
	return path.Dir(name) == "/etc/alternatives" ||
		slices.ContainsFunc(append([]string{"/etc", "/proc"}, systemDirs...), func(dir string) bool { return slashpath.Within(target, dir) })
}

func resolve(link, target string) string {
	if path.IsAbs(target) {
		return path.Clean(target)
	}
	return path.Join(path.Dir(link), target)
}

func (s *scan) formatted(name string, follow bool) {
	s.watched.add(s.root + name)
	content, mode := s.read(name, follow)
	if content == nil {
		return
	}
	if s.shipped.has(content) && !hasPrivateKey(content) {
		s.show(name, item{content: content, mode: mode, exact: true})
	} else if public, exact := formatOf(name).public(content); public != nil {
		s.show(name, item{content: public, mode: mode, exact: exact})
	}
}

func (s *scan) packaged(name string) {
	before := stampOf(s.root + name)
	content, mode := s.read(name, false)
	if content == nil {
		return
	}
	public := s.shipped.startOf(content)
	exact := public != nil && len(public) == len(content)
	for _, ending := range shippedBeside {
		if public == nil {
			if beside, _ := s.read(name+ending, false); beside != nil && s.shipped.has(beside) {
				public = beside
			}
		}
	}
	if public != nil && !suggestsCredential(public) {
		s.ofShipped[s.root+name] = before
		s.show(name, item{content: public, mode: mode, exact: exact})
	}
}

func (s *scan) show(name string, it item) {
	if s.bytes += len(it.content); s.bytes <= maxShown {
		s.items[name] = it
	}
}

// read returns nil unless name is a plain file that every user may read.
func (s *scan) read(name string, follow bool) ([]byte, fs.FileMode) {
	readable := func(info fs.FileInfo, err error) bool {
		return err == nil && info.Mode().IsRegular() && info.Mode()&0o004 != 0 && info.Size() <= maxFile
	}
	if !readable(os.Stat(s.root + name)) {
		return nil, 0
	}
	flags := os.O_RDONLY | syscall.O_NONBLOCK
	if !follow {
		flags |= syscall.O_NOFOLLOW
	}
	f, err := os.OpenFile(s.root+name, flags, 0)
	if err != nil {
		return nil, 0
	}
	defer f.Close()
	info, err := f.Stat()
	if !readable(info, err) { // it was replaced
		return nil, 0
	}
	content := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	if _, err := content.ReadFrom(io.LimitReader(f, maxFile)); err != nil {
		return nil, 0
	}
	return content.Bytes(), 0o644 | info.Mode()&0o001*0o111
}

// dropLooseLinks removes the links to parts of /etc that are left out, since a program that reads a whole folder would stop at one.
func (s *scan) dropLooseLinks() {
	for dropped := true; dropped; {
		dropped = false
		folders := map[string]bool{}
		for name := range s.items {
			for dir := path.Dir(name); dir != "/" && !folders[dir]; dir = path.Dir(dir) {
				folders[dir] = true
			}
		}
		for name, it := range s.items {
			if target := resolve(name, it.link); it.link != "" && slashpath.Within(target, "/etc") && !folders[target] && !s.reaches(target) {
				delete(s.items, name)
				dropped = true
			}
		}
	}
}

// reaches reports whether target is an item, or lies beyond one that is a link.
func (s *scan) reaches(target string) bool {
	for at := target; at != "/"; at = path.Dir(at) {
		if it, ok := s.items[at]; ok {
			return at == target || it.link != ""
		}
	}
	return false
}

// findSecrets looks through a folder of settings that comes with /usr, such as the one where `npm config set -g` writes.
func (s *scan) findSecrets(dir string) {
	s.watched.add(s.root + dir)
	entries, _ := os.ReadDir(s.root + dir) // the code cannot list it either
	for _, e := range entries {
		name := dir + "/" + e.Name()
		s.entries++
		switch {
		case s.entries > maxEntries:
		case e.IsDir():
			s.findSecrets(name)
		case e.Type().IsRegular():
			s.watched.add(s.root + name)
			if content, _ := s.read(name, false); !s.shipped.has(content) && suggestsCredential(content) {
				s.secrets = append(s.secrets, strings.TrimPrefix(name, "/usr/"))
			}
		}
	}
}

func matchesAny(patterns []string, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		ok, _ := path.Match(pattern, name) // the patterns are valid
		return ok
	})
}
