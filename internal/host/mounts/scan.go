package mounts

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

const (
	setID = fs.ModeSetuid | fs.ModeSetgid
	// maxMasks keeps a sandbox's mounts far below the kernel's limit.
	maxMasks = 10000
)

type scanner struct {
	*Mount
	policy  Policy
	skip    []string // folders that are not entered
	cwd     string
	protect []string
	state   []string
	masks   map[string]Mask
	pins    map[string]bool
}

func newScanner(m *Mount, policy Policy) *scanner {
	s := &scanner{Mount: m, policy: policy, masks: map[string]Mask{}, pins: map[string]bool{}, state: resolveAll([]string{policy.State})}
	s.cwd, _ = resolve(".")
	return s
}

// scan finds the entries to mask: hidden names, sockets and pipes, and in a
// writable folder whatever the host might later run or trust. It does not
// enter the folders of skip, which are relative to the mount, but asks the kernel for their sockets.
func (m *Mount) scan(policy Policy, skip ...string) error {
	s := newScanner(m, policy)
	s.skip = skip
	if m.Writable {
		s.protect = resolveAll(policy.Protect)
		for _, p := range policy.Protect {
			s.protect = slices.AppendSeq(s.protect, maps.Keys(linksOn(p)))
		}
	}
	if len(skip) > 0 {
		sockets, err := BoundSockets()
		if err != nil {
			return err
		}
		for _, socket := range sockets.Beneath(m.Host) {
			s.add(Mask{Path: socket, Hide: true}, false)
		}
	}
	root, err := os.OpenRoot(m.Host)
	if err == nil {
		defer root.Close()
		err = s.walk(root, "", m.Writable)
	}
	if err != nil {
		return errdefs.Invalidf("cannot scan %q before mounting it: %v; check its permissions", m.Host, err)
	}
	if len(s.masks)+len(s.pins) > maxMasks {
		return errdefs.Invalidf("%q has more than %d entries to hide or protect; mount a narrower folder, or hide whole folders", m.Host, maxMasks)
	}
	for _, mask := range s.masks {
		if !s.hidden(path.Dir(mask.Path)) {
			m.Masks = append(m.Masks, mask)
		}
	}
	slices.SortFunc(m.Masks, func(a, b Mask) int { return cmp.Compare(a.Path, b.Path) })
	m.Pins = slices.Sorted(maps.Keys(s.pins))
	return nil
}

func (s *scanner) hidden(rel string) bool {
	return rel != "." && (s.masks[rel].Hide || s.hidden(path.Dir(rel)))
}

func (s *scanner) walk(dir *os.Root, rel string, writable bool) error {
	entries, err := list(dir, writable)
	if err != nil {
		return err
	}
	for _, e := range entries {
		child := e.name
		if rel != "" {
			child = rel + "/" + e.name
		}
		mask, pin, masked := s.judge(child, e, writable)
		if masked {
			s.add(mask, pin)
			if e.mode&fs.ModeSymlink != 0 {
				s.maskTarget(child, mask.Hide)
			} else if strings.EqualFold(e.name, ".git") && !mask.Hide && e.mode.IsRegular() {
				s.maskGitDir(child)
			}
		}
		if !e.mode.IsDir() || mask.Hide || slices.Contains(s.skip, child) {
			continue
		}
		sub, err := dir.OpenRoot(e.name)
		if err == nil {
			err = s.walk(sub, child, writable && !masked)
			sub.Close()
		}
		switch {
		case errors.Is(err, fs.ErrPermission):
			// What cannot be inspected might hold anything.
			s.add(Mask{Path: child, Dir: true, Hide: true}, false)
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		}
	}
	return nil
}

// judge decides on one entry. pin is set if the entry is known by its path, so
// that renaming a parent would take it out of the next sandbox's protection.
func (s *scanner) judge(rel string, e entry, writable bool) (mask Mask, pin, masked bool) {
	mask = Mask{Path: rel, Dir: e.mode.IsDir(), Hide: true}
	if e.mode&(fs.ModeSocket|fs.ModeNamedPipe) != 0 {
		return mask, false, true
	}
	for _, glob := range s.policy.Hide {
		if byPath := strings.Contains(glob, "/"); !byPath && Match(glob, e.name, "") || byPath && s.matchesPath(glob, rel) {
			return mask, byPath, true
		}
	}
	if mask.Dir && (s.is(rel, s.state) || s.is(rel, []string{"/proc", "/sys", "/dev"})) {
		return mask, true, true
	}
	mask.Hide = false
	switch {
	case !writable:
	case strings.EqualFold(e.name, ".git") || s.is(rel, s.protect):
		return mask, true, true
	case e.mode.IsRegular() && e.mode&setID != 0:
		// A write through a shared mapping does not clear these bits.
		return mask, false, true
	}
	return Mask{}, false, false
}

// matchesPath takes the glob for a path in the mount, in the sandbox, or on the host.
func (s *scanner) matchesPath(glob, rel string) bool {
	host := filepath.Join(s.Host, rel)
	fromHere, _ := filepath.Rel(s.cwd, host)
	return Match(glob, s.Guest+"/"+rel, rel) || Match(glob, filepath.ToSlash(host), filepath.ToSlash(fromHere))
}

// is reports whether rel is one of the host paths.
func (s *scanner) is(rel string, hostPaths []string) bool {
	for _, p := range hostPaths {
		if strings.HasSuffix(filepath.ToSlash(p), rel) && p == filepath.Join(s.Host, rel) {
			return true
		}
	}
	return false
}

// maskTarget masks what a path leads to, and the links on the way, as far as they are in the folder.
func (s *scanner) maskTarget(name string, hide bool) {
	if !filepath.IsAbs(name) {
		name = s.Host + string(filepath.Separator) + name
	}
	target, _ := filepath.EvalSymlinks(name)
	for _, file := range slices.AppendSeq([]string{target}, maps.Keys(linksOn(name))) {
		rel, relErr := filepath.Rel(s.Host, file)
		if info, err := os.Lstat(file); err == nil && relErr == nil && file != s.Host && inside(file, s.Host) {
			s.add(Mask{Path: filepath.ToSlash(rel), Dir: info.IsDir(), Hide: hide && file == target}, true)
		}
	}
}

// maskGitDir protects the repository that a .git file points to, as in a submodule or a worktree.
func (s *scanner) maskGitDir(gitFile string) {
	pointer, prefix := s.Host+"/"+gitFile, "gitdir:"
	for range 2 {
		target, ok := strings.CutPrefix(string(readStart(pointer)), prefix)
		target = strings.TrimSpace(target)
		if !ok || target == "" {
			return
		}
		if !filepath.IsAbs(target) {
			target = pointer[:strings.LastIndex(pointer, "/")+1] + target
		}
		s.maskTarget(target, false)
		pointer, prefix = target+"/commondir", ""
	}
}

func (s *scanner) add(mask Mask, pin bool) {
	mask.Hide = mask.Hide || s.masks[mask.Path].Hide
	s.masks[mask.Path] = mask
	for dir := path.Dir(mask.Path); pin && s.Writable && dir != "."; dir = path.Dir(dir) {
		s.pins[dir] = true
	}
}

type entry struct {
	name string
	mode fs.FileMode
}
