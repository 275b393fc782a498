// Package discover finds the paths of a host folder that are hidden or held through something else: a link, or git's config.
package discover

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/workspace/policy"
)

const maxHops = 40

// search is one look at a folder.
type search struct {
	root    *os.Root
	policy  *policy.Policy
	top     string // the folder's host path, with slashes
	changed bool
	linked  []fs.FileInfo
	held    []string
	depth   int
}

func newSearch(root *os.Root, p *policy.Policy) *search {
	return &search{root: root, policy: p, top: filepath.ToSlash(string(p.Host))}
}

// Link marks what the host's link rel leads to, if its place is hidden, redacted or held. It reports whether anything was new.
func Link(root *os.Root, p *policy.Policy, rel string) bool {
	s := newSearch(root, p)
	s.link(p.Judge(rel, fs.ModeSymlink))
	return s.changed
}

func (s *search) link(place policy.Place) {
	held := !place.Rule.Lands() && place.Rule != policy.ReadOnly
	if held && !place.InGit() && place.Anchored() { // it may be held only as the way to something else
		held = !s.policy.Judge(place.Path, fs.ModeDir).Rule.Lands()
	}
	if secret := place.Sight != policy.Shown; secret || held {
		s.mark(s.top+"/"+place.Path, secret)
	}
}

// mark hides or holds what a host path leads to, with the links on the way. It returns the target, if that is in the folder.
func (s *search) mark(hostPath string, hide bool) (target string, ok bool) {
	ends, passed, ok := s.resolve(hostPath)
	s.changed = s.hold(passed...) || s.changed
	mark := s.hold
	if hide {
		mark = s.policy.HideAlso
	}
	isNew := mark(ends...)
	if s.changed = s.changed || isNew; !ok {
		return "", false
	}
	target = ends[len(ends)-1]
	if kind, exists := (policy.InRoot{Root: s.root}).Type(target); isNew && exists && target != "." {
		s.visit(s.root, target, s.policy.Judge(target, kind), kind) // the links in it now matter too
	}
	return target, true
}

func (s *search) hold(rels ...string) bool {
	isNew := s.policy.HoldAlso(rels...)
	if isNew {
		s.held = append(s.held, rels...)
	}
	return isNew
}

// resolve follows a host path as far as it is in the folder. ends are the names of the entry itself: links, and last the target
// if inside is true. passed has a path beneath each link to a folder on the way: holding it holds the link, but not all that it leads to.
func (s *search) resolve(hostPath string) (ends, passed []string, inside bool) {
	done, rest := splitAbsolute(hostPath)
	for hops := 0; len(rest) > 0; {
		next := path.Join(done, rest[0])
		rest = rest[1:]
		rel, ok := s.within(next)
		var target string
		if ok {
			target, _ = s.root.Readlink(rel) // most are no links
		}
		if target == "" {
			done = next
			continue
		}
		if len(rest) == 0 {
			ends = append(ends, rel)
		} else {
			passed = append(passed, rel+"/"+rest[0])
		}
		hops++
		if hops > maxHops {
			return ends, passed, false
		}
		parts := split(target)
		if isAbsolute(target) {
			done, parts = splitAbsolute(target)
		}
		rest = append(parts, rest...)
	}
	rel, inside := s.within(done)
	if inside {
		ends = append(ends, rel)
	}
	return ends, passed, inside
}

func (s *search) within(hostPath string) (rel string, ok bool) {
	if !slashpath.Within(hostPath, s.top) {
		return "", false
	}
	return path.Join(".", hostPath[len(s.top):]), true
}

func isAbsolute(p string) bool { return path.IsAbs(p) || filepath.IsAbs(p) }

func split(p string) []string {
	return strings.FieldsFunc(filepath.ToSlash(p), func(r rune) bool { return r == '/' })
}

func splitAbsolute(p string) (top string, parts []string) {
	volume := filepath.VolumeName(p)
	return filepath.ToSlash(volume) + "/", split(p[len(volume):])
}

// from joins a path to the folder that it starts from. It is not cleaned, since ".." after a link leads elsewhere.
func from(dir, p string) string {
	if isAbsolute(p) {
		return p
	}
	return dir + "/" + p
}
