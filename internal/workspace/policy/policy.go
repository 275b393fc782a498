// Package policy says, for each path in a host folder, what the code sees there and what becomes of its changes.
//
// A path is judged when it is used, so the answer holds for entries that appear later. The gate, the copying of
// folders and `sable changes apply` all ask here.
package policy

import (
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sable/sable/internal/protocol"
)

// Sight is what the code sees of the host's entry.
type Sight uint8

// The sights.
const (
	Shown    Sight = iota
	Redacted       // without the tokens in it
	Hidden         // nothing, or what git has committed
)

// Rule is what becomes of the code's change to an entry.
type Rule uint8

// The rules. Under the first five a change reaches the host at once.
const (
	Plain     Rule = iota
	GitData        // a lock, a message or a folder of a repository
	GitRef         // it says which commits are in use. The new content is checked, and what it named stays reachable
	GitIndex       // the new content is checked
	GitObject      // it is checked, and is never replaced or removed
	Held           // it waits until the user applies it
	HeldGit        // it waits until the user applies it by name, since git would trust it
	GitState       // as Private, except that a removal reaches the host
	Private        // only the sandbox has it
	ReadOnly       // it is refused
)

// Lands reports whether a change reaches the host without a person's say.
func (r Rule) Lands() bool { return r <= GitObject }

// Waits reports whether a change is kept for `sable changes`.
func (r Rule) Waits() bool { return r == Held || r == HeldGit }

// Config is the policy of one folder. Its JSON form is stored with pending changes.
type Config struct {
	// Host and Guest are the folder's paths, and Cwd is where Sable was started. A glob with a slash may start from any of them.
	Host  protocol.Text `json:"host"`
	Guest protocol.Text `json:"guest"`
	Cwd   protocol.Text `json:"cwd,omitzero"`
	// Hide holds globs. The last that matches decides, and one that starts with ! shows the entry.
	Hide   []protocol.Text `json:"hide,omitzero"`
	Redact bool            `json:"redact,omitzero"`
	// Hidden, Held and ReadOnly hold paths in the folder.
	Held     []protocol.Text `json:"held,omitzero"`
	Hidden   []protocol.Text `json:"hidden,omitzero"`
	ReadOnly []protocol.Text `json:"read_only,omitzero"`
	// Plain turns every rule off, for a folder of Sable's own or a file that the user has named.
	Plain bool `json:"plain,omitzero"`
	// Worktree, if not empty, says that the folder is the git directory of the checkout at that host path.
	Worktree protocol.Text `json:"worktree,omitzero"`
}

// Host answers questions about the host's folder. It follows no link.
type Host interface {
	// Type returns the type bits of an entry, if there is one.
	Type(rel string) (kind fs.FileMode, ok bool)
	// Line returns the start of a regular file, or "".
	Line(rel string) string
	// Content opens a regular file. It fails with fs.ErrNotExist if there is none.
	Content(rel string) (io.ReadCloser, error)
}

// Policy judges the paths of one folder. It is safe for concurrent use.
type Policy struct {
	Config
	host  Host
	globs globs
	paths atomic.Pointer[map[string]mark] // by folded path
}

// mark is what is known of one particular path.
type mark uint8

const (
	markHidden mark = 1 << iota
	markHeld
	markReadOnly
	markAbove // a marked path lies beneath it
)

// New takes globs that have passed CheckGlobs.
func New(config Config, host Host) *Policy {
	p := &Policy{Config: config, host: host, globs: compile(&config)}
	p.paths.Store(&map[string]mark{})
	p.mark(markHidden, protocol.Strings(config.Hidden))
	p.mark(markHeld, protocol.Strings(config.Held))
	p.mark(markReadOnly, protocol.Strings(config.ReadOnly))
	return p
}

// HideAlso hides more paths, such as what a hidden link leads to. It reports whether any is new.
func (p *Policy) HideAlso(rels ...string) bool { return p.mark(markHidden, rels) }

// HoldAlso holds the changes to more paths, such as the folder that core.hooksPath names. It reports whether any is new.
func (p *Policy) HoldAlso(rels ...string) bool { return p.mark(markHeld, rels) }

// Beneath returns the particular paths that are hidden and held beneath a subfolder, relative to it.
func (p *Policy) Beneath(dir string) (hidden, held []protocol.Text) {
	marks := *p.paths.Load()
	for _, rel := range slices.Sorted(maps.Keys(marks)) {
		inside, ok := strings.CutPrefix(rel, Fold(dir)+"/")
		if ok && marks[rel]&markHidden != 0 {
			hidden = append(hidden, protocol.Text(inside))
		} else if ok && marks[rel]&markHeld != 0 {
			held = append(held, protocol.Text(inside))
		}
	}
	return hidden, held
}

func (p *Policy) mark(m mark, rels []string) bool {
	for {
		old := p.paths.Load()
		var marks map[string]mark
		for _, rel := range rels {
			rel = Fold(rel)
			if rel == "." || (*old)[rel]&m != 0 {
				continue
			}
			if marks == nil {
				marks = maps.Clone(*old)
			}
			marks[rel] |= m
			for dir := path.Dir(rel); dir != "." && dir != "/"; dir = path.Dir(dir) {
				marks[dir] |= markAbove
			}
		}
		if marks == nil || p.paths.CompareAndSwap(old, &marks) {
			return marks != nil
		}
	}
}

// Place is the verdict on one path.
type Place struct {
	Path  string // in the folder, with slashes; the folder itself is "."
	Sight Sight
	Rule  Rule
	// GitDir is the git directory that the path is or lies in, if InGit.
	GitDir string

	policy *Policy
	at     string // where the host is asked about the path; see StandingAt
	area   area
}

// Root returns the place of the folder itself.
func (p *Policy) Root() Place {
	root := Place{Path: ".", policy: p, at: "."}
	if p.Worktree != "" {
		root.enterGit()
	}
	return root
}

// Judge returns the place of an entry of the given type. rel is clean and has slashes.
func (p *Policy) Judge(rel string, kind fs.FileMode) Place {
	place := p.Root()
	for rel != "." {
		name, rest, deeper := strings.Cut(rel, "/")
		if !deeper {
			return place.Child(name, kind)
		}
		place, rel = place.Child(name, fs.ModeDir), rest
	}
	return place
}

// Child returns the place of an entry, of the given type, that is directly in this folder.
func (dir Place) Child(name string, kind fs.FileMode) Place {
	p, place, folded := dir.policy, dir, Fold(name)
	place.Path = Join(dir.Path, name)
	place.at = place.Path
	if dir.at != dir.Path {
		place.at = Join(dir.at, name)
	}
	if dir.Sight == Hidden || p.Plain {
		return place
	}
	var marked mark
	if marks := *p.paths.Load(); len(marks) > 0 {
		marked = marks[Fold(place.Path)]
	}
	place.Sight = Shown
	switch {
	case dir.InGit():
		place.judgeInGit(folded, kind)
	case !place.judgeRepository(dir, name, folded, kind):
		place.judgeName(folded, kind)
	}
	if kind.IsRegular() && place.RecordsURLs() && place.redacts(folded) && place.hostHasCredentials() {
		place.Sight, place.Rule = Redacted, Private
	}
	switch {
	case marked&markHidden != 0 || place.hides(folded, !dir.InGit()):
		place.Sight, place.Rule = Hidden, max(place.Rule, Held)
	case marked&markHeld != 0, marked&markAbove != 0 && !kind.IsDir(): // a link there would decide what the marked path is
		place.Rule = max(place.Rule, Held)
	}
	if !dir.Rule.Lands() {
		place.Rule = dir.Rule
	}
	if marked&markReadOnly != 0 {
		place.Rule = ReadOnly
	}
	return place
}

// Anchored reports whether an entry beneath this folder may be known by its path, which a rename of the folder would change.
func (dir Place) Anchored() bool {
	p := dir.policy
	return (*p.paths.Load())[Fold(dir.Path)]&markAbove != 0 || p.globs.reach(dir.Path)
}

// StandingAt returns the place that the host's folder rel would have, with all that it holds, if it were moved to this one.
func (dir Place) StandingAt(rel string) Place {
	dir.at = rel
	return dir
}

// InGitDir returns the path from GitDir.
func (place Place) InGitDir() string {
	if place.GitDir == "." {
		return place.Path
	}
	return strings.TrimPrefix(place.Path[len(place.GitDir):], "/")
}

// Join is path.Join for a clean folder and one name.
func Join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}
