package review

import (
	"cmp"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/discover"
	"github.com/sable/sable/internal/workspace/policy"
	"github.com/sable/sable/internal/workspace/substitute"
)

// FlagAt returns the flag of a change at a place, if any. e is the new entry, or nil for a deletion.
func FlagAt(place policy.Place, e *Entry) string {
	switch {
	case place.Rule == policy.ReadOnly:
		return FlagProtected
	case place.Rule == policy.HeldGit:
		return FlagGit
	case place.Rule == policy.Held:
		return FlagHeld
	case e.isLink() && mounts.PointsOutward("", place.Path, string(e.Link)):
		return FlagOutward
	}
	return ""
}

// Carried reports whether c, which is at place, is a change for the host at all. One that is not
// stays in the sandbox, and is never pending: git's config, its locks, and what is done to an object that the host has.
func Carried(place policy.Place, c *Change) bool {
	switch place.Rule {
	case policy.Private:
		return false
	case policy.GitState:
		return c.New == nil
	case policy.GitRef:
		return c.New != nil || place.InGitDir() != "HEAD"
	case policy.GitObject:
		return c.Old == nil
	case policy.GitData:
		name := policy.Fold(path.Base(place.Path))
		return !strings.HasSuffix(name, ".lock") && name != "packed-refs.new" && (!c.Old.isDir() || !c.New.isDir())
	}
	return true
}

// PlaceOf judges c, which is at rel. Where an entry changes its type, the stricter verdict counts.
func PlaceOf(p *policy.Policy, rel string, c *Change) policy.Place {
	place := p.Judge(rel, c.Latest().Mode.Type())
	if c.Old != nil && c.New != nil && c.Old.Mode.Type() != c.New.Mode.Type() {
		if old := p.Judge(rel, c.Old.Mode.Type()); old.Rule > place.Rule {
			return old
		}
	}
	return place
}

// strictness orders the flags, of which a change has only one.
var strictness = []string{"", FlagOutward, FlagHeld, FlagInflated, FlagGit, FlagProtected, FlagUnread}

func stricter(a, b string) string {
	if slices.Index(strictness, b) > slices.Index(strictness, a) {
		return b
	}
	return a
}

// rules returns the policy of a folder. A set from before version 3 has only its globs.
func (h *header) rules(f Folder) policy.Config {
	if f.Rules.Host != "" {
		return f.Rules
	}
	config := policy.Config{Host: protocol.Text(f.Host), Guest: protocol.Text(f.Guest), Redact: true}
	for _, glob := range h.Hide {
		config.Hide = append(config.Hide, protocol.Text(glob))
	}
	return config
}

// ownFiles returns the paths in a folder of the Sable that is running, and of its config.
func ownFiles(f Folder) (rels []protocol.Text) {
	for _, file := range append(guestbin.Programs(), os.Getenv("SABLE_CONFIG")) {
		if file == "" {
			continue
		}
		file, _ = filepath.Abs(file)
		resolved, _ := filepath.EvalSymlinks(file)
		if rel, err := filepath.Rel(string(f.Host), cmp.Or(resolved, file)); err == nil && filepath.IsLocal(rel) {
			rels = append(rels, protocol.Text(filepath.ToSlash(rel)))
		}
	}
	return rels
}

// withoutMade is a host folder without the folders that an apply of this set has made. So the rest of
// a new repository or a new hidden folder is judged as its first part was.
type withoutMade struct {
	policy.InRoot
	folder Folder
	made   map[Name]bool
}

func (h withoutMade) Type(rel string) (fs.FileMode, bool) {
	if h.Root == nil || h.made[h.folder.Path(rel)] {
		return 0, false
	}
	return h.InRoot.Type(rel)
}

func (h withoutMade) Content(rel string) (io.ReadCloser, error) {
	if h.Root == nil {
		return nil, fs.ErrNotExist
	}
	return h.InRoot.Content(rel)
}

func (h withoutMade) Line(rel string) string {
	if h.Root == nil {
		return ""
	}
	return h.InRoot.Line(rel)
}

// judge asks the policy of each folder about the host as it is now, which may hide and hold more than at the sandbox's start.
type judge struct {
	set  *Set
	host *host
	made map[Name]bool
	// thorough says to search each folder for what only its contents tell, such as where its hooks are.
	thorough bool
	policies map[int]*policy.Policy
	linked   []fs.FileInfo // the hidden files that have other names too
	source   *substitute.Source
}

func (s *Set) newJudge(h *host, thorough bool) *judge {
	return &judge{set: s, host: h, made: s.made(), thorough: thorough, policies: map[int]*policy.Policy{}}
}

func (j *judge) seen(i int) withoutMade {
	seen := withoutMade{folder: j.host.folders[i], made: j.made}
	if w := j.host.walkers[i]; w != nil {
		seen.Root = w.Root
	}
	return seen
}

func (j *judge) policy(i int) *policy.Policy {
	if j.policies[i] == nil {
		f := j.host.folders[i]
		config := j.set.rules(f)
		if j.thorough {
			config.ReadOnly = slices.Concat(config.ReadOnly, ownFiles(f))
		}
		j.policies[i] = policy.New(config, j.seen(i))
		if root := j.seen(i).Root; j.thorough && root != nil && !f.File {
			j.linked = append(j.linked, discover.Walk(root, j.policies[i])...)
		}
	}
	return j.policies[i]
}

// place notes the verdict in c.
func (j *judge) place(c *Change) {
	i, rel := locate(j.host.folders, c.Path)
	if j.host.folders[i].File { // the user has named it
		c.place = policy.Place{Path: rel}
		return
	}
	p := j.policy(i)
	if root := j.seen(i).Root; len(j.linked) > 0 && root != nil {
		if info, err := root.Lstat(rel); err == nil && isAmong(info, j.linked) && p.Judge(rel, 0).Sight == policy.Shown {
			p.HideAlso(rel)
		}
	}
	c.place = PlaceOf(p, rel, c)
}

// sift flags the changes, and returns those that a person could apply or may want to see.
func (j *judge) sift(changes []*Change) (kept []*Change) {
	stays := map[Name]bool{} // the folders that keep something which the code deleted
	for _, c := range slices.Backward(changes) {
		j.place(c)
		c.Flag = stricter(c.Flag, FlagAt(c.place, c.New))
		switch {
		case c.Staged, c.Flag == FlagUnread && Carried(c.place, c):
		case j.equalsSubstitute(c):
			continue
		case !Carried(c.place, c), c.New == nil && (stays[c.Path] || c.Flag == FlagProtected || j.guardsSecret(c)):
			if c.Old != nil {
				stays[Name(path.Dir(string(c.Path)))] = true
			}
			continue
		}
		j.findOriginal(c)
		kept = append(kept, c)
	}
	slices.Reverse(kept)
	return kept
}

// namesGit reports whether a path, as given to apply, is itself one that git would trust. Naming the folder or the repository that holds it is not enough.
func (j *judge) namesGit(p Name) bool {
	i, rel := locate(j.host.folders, p)
	return slices.ContainsFunc(j.set.Changes, func(c *Change) bool { return c.Flag == FlagGit && slashpath.Within(string(p), string(c.Path)) }) ||
		i >= 0 && j.policy(i).Judge(rel, fs.ModeDir).Rule == policy.HeldGit
}
