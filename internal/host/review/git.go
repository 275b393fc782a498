package review

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/policy"
)

// gitPart is what a change is to a repository of the host's. The parts arrive in this order, so that nothing names what is still to come.
type gitPart int

const (
	notGit gitPart = iota
	newFolder
	object    // loose, a pack, or a reftable
	packIndex // or the shared part of a split index
	newData   // what refs may rest on besides objects, such as a large file of LFS
	packedRefs
	refRemoval
	ref
	head
	index
	reflog
	otherData
	dataRemoval
	oldFolder
)

// gitPart needs a judge to have placed c. Hooks and new repositories are no part: they are plain files that wait.
func (c *Change) gitPart() gitPart {
	if !c.place.InGit() || !c.place.Rule.Lands() && c.place.Rule != policy.GitState {
		return notGit
	}
	switch name := policy.Fold(c.place.InGitDir()); {
	case c.New.isDir():
		return newFolder
	case c.New == nil && c.Old.isDir():
		return oldFolder
	case strings.HasSuffix(name, ".idx") && c.place.Rule == policy.GitObject, strings.HasPrefix(name, "sharedindex.") && c.New != nil:
		return packIndex
	case c.place.Rule == policy.GitObject:
		return object
	case name == "index":
		return index
	case name == "head":
		return head
	case name == "packed-refs", name == "shallow", name == gitrepo.TableList:
		return packedRefs
	case c.place.Rule == policy.GitRef && strings.HasPrefix(name, "logs/"):
		return reflog
	case c.place.Rule == policy.GitRef && c.New == nil:
		return refRemoval
	case c.place.Rule == policy.GitRef:
		return ref
	case c.New == nil:
		return dataRemoval
	case c.Old == nil && strings.Contains(name, "/"):
		return newData
	}
	return otherData
}

// isGitNote reports whether c is to a file in which git notes its last command, whoever ran it.
func (c *Change) isGitNote() bool {
	return slices.Contains([]string{"COMMIT_EDITMSG", "FETCH_HEAD", "ORIG_HEAD"}, c.place.InGitDir())
}

// GitDir returns the path of the git directory, if c is one of those changes to it that mean nothing to a reader:
// all but those to refs and hooks. It is known once States or Diff has been called.
func (c *Change) GitDir() Name {
	switch c.gitPart() {
	case notGit, packedRefs, refRemoval, ref, head:
		return ""
	}
	return c.inGitDir("")
}

// inGitDir returns the Path of an entry in c's git directory.
func (c *Change) inGitDir(name string) Name {
	return Name(path.Join(strings.TrimSuffix(string(c.Path), c.place.InGitDir()), name))
}

const (
	errNoObjects waiting = "the git objects that it may need are refused"
	errRefWaits  waiting = "it belongs with a git ref that is refused"
)

// hostRepo is a git directory of the host's.
type hostRepo struct {
	*gitrepo.Repo
	folder Folder
	walker *walker
	guard  *gitrepo.Guard
	number int // of the folder
}

// common returns the Path of an entry that all of the repository's worktrees share.
func (r *hostRepo) common(name string) Name { return r.folder.Path(path.Join(r.Common, name)) }

// gitOrder carries out the changes to the host's repositories, while the user's git may be at work in them.
type gitOrder struct {
	*applier
	ctx    context.Context
	byPath map[Name]*Change
	repos  map[Name]*hostRepo // by git directory
	guards map[int]*gitrepo.Guard
	// failed has the first part of which something was refused, by the directory that has the objects.
	failed map[Name]gitPart
	locks  map[Name]bool    // those that are held
	forced map[*Change]bool // those that replace the host's entry though it has changed
}

func (a *applier) newGitOrder(ctx context.Context) *gitOrder {
	g := &gitOrder{
		applier: a, ctx: ctx, byPath: map[Name]*Change{}, repos: map[Name]*hostRepo{}, guards: map[int]*gitrepo.Guard{},
		failed: map[Name]gitPart{}, locks: map[Name]bool{}, forced: map[*Change]bool{},
	}
	for _, c := range a.Changes {
		// After a conflict in an earlier copy-back, the sandbox goes on from the host's entry.
		if c.gitPart() != notGit && !errors.Is(a.refused[c], ErrConflict) {
			g.byPath[c.Path] = c
		}
	}
	return g
}

func (g *gitOrder) repo(c *Change) *hostRepo {
	dir := c.inGitDir("")
	if g.repos[dir] == nil {
		i, _ := locate(g.host.folders, c.Path)
		w := g.host.walkers[i]
		if g.guards[i] == nil {
			g.guards[i] = gitrepo.NewGuard(w.Root)
		}
		g.repos[dir] = &hostRepo{gitrepo.Open(w.Root, c.place.GitDir), g.host.folders[i], w, g.guards[i], i}
	}
	return g.repos[dir]
}

// runGit carries out git's own changes, and returns the others, with the objects that were refused: a file may have gone into one.
func (a *applier) runGit(ctx context.Context, changes []*Change) (rest []*Change) {
	parts := map[gitPart][]*Change{}
	for _, c := range changes {
		parts[c.gitPart()] = append(parts[c.gitPart()], c)
	}
	if len(parts[notGit]) == len(changes) {
		return changes
	}
	slices.Reverse(parts[oldFolder])
	g := a.newGitOrder(ctx)
	var blocked []*Change // by an entry of another type, as when the branch a gives way to a/b
	for part := newFolder; part <= oldFolder; part++ {
		if part == packedRefs {
			g.beginRefs(changes, parts[index])
		}
		for _, c := range parts[part] {
			if c.clears() && c.New != nil || c.Old == nil && g.beneathCleared(c) {
				blocked = append(blocked, c)
			} else {
				g.try(c)
			}
		}
	}
	for _, c := range blocked {
		g.try(c)
	}
	for lock := range g.locks {
		g.unlock(lock)
	}
	for _, guard := range g.guards {
		_ = guard.Settle() // at worst a ref stays that keeps a commit which another keeps too
	}
	return slices.DeleteFunc(slices.Clone(changes), func(c *Change) bool {
		part := c.gitPart()
		return part != notGit && (part != object && part != packIndex || a.refused[c] == nil)
	})
}

func (g *gitOrder) beneathCleared(c *Change) bool {
	for dir := path.Dir(string(c.Path)); g.byPath[Name(dir)] != nil; dir = path.Dir(dir) {
		if g.byPath[Name(dir)].clears() {
			return true
		}
	}
	return false
}

// beginRefs ends the part that can be interrupted. A power cut must not find a ref without its objects.
func (g *gitOrder) beginRefs(changes, indexes []*Change) {
	err := g.sync()
	if g.ctx.Err() != nil {
		err = ErrInterrupted
	}
	for _, c := range changes {
		if err != nil && c.gitPart() >= packedRefs {
			g.refuse(c, err)
		}
	}
	for _, c := range indexes {
		g.beginIndex(c)
	}
}

func (g *gitOrder) refuse(c *Change, why error) {
	if c != nil && g.open(c) {
		g.refused[c] = safefs.Bare(why)
	}
}

func (g *gitOrder) isRefused(p Name) bool { return g.refused[g.byPath[p]] != nil }

// try carries out one change, unless what it rests on is refused.
func (g *gitOrder) try(c *Change) {
	part, repo := c.gitPart(), g.repo(c)
	if g.byPath[c.Path] == nil {
		return
	}
	if g.open(c) {
		if err := g.mustWait(c); err != nil {
			g.refuse(c, err)
		} else if err := g.carryWithFolder(c); err != nil {
			g.refuse(c, err)
		}
	}
	if objects := repo.common(""); g.refused[c] != nil && part > newFolder && part != reflog && (g.failed[objects] == notGit || part < g.failed[objects]) {
		g.failed[objects] = part
	}
}

func (g *gitOrder) mustWait(c *Change) error {
	part, repo := c.gitPart(), g.repo(c)
	failed := g.failed[repo.common("")]
	switch {
	case part < packedRefs && g.ctx.Err() != nil:
		return ErrInterrupted
	case part < packedRefs:
	case failed != notGit && failed < packedRefs:
		return errNoObjects
	case g.beside && part == index && slices.ContainsFunc(g.checkout(c), func(other *Change) bool { return errors.Is(g.refused[other], ErrConflict) }):
		return ErrConflict // the sandbox gets the host's commit, and so its index too
	case part == refRemoval && g.isRefused(repo.common("packed-refs")), // it may only have been packed
		part == reflog && g.isRefused(logged(c)),
		part == head && g.isRefused(g.branch(c)),
		part == dataRemoval && failed != notGit,
		(part == index || part == otherData) && slices.ContainsFunc(g.checkout(c), func(other *Change) bool { return g.refused[other] != nil }):
		return errRefWaits
	}
	return nil
}

// carryWithFolder is carry for a host whose git removes empty folders of objects and refs at any time.
func (g *gitOrder) carryWithFolder(c *Change) error {
	err := g.carry(c)
	if c.gitPart() == newFolder && err != nil { // the host may just have made or removed the same one
		return g.carry(c)
	}
	if rule := c.place.Rule; !c.New.isFile() || rule != policy.GitObject && rule != policy.GitRef || g.isRefused(Name(path.Dir(string(c.Path)))) {
		return err
	}
	w, rel := g.host.walker(c.Path)
	for tries := 0; tries < 3 && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNoFolder)); tries++ {
		if err = errors.Join(w.Back(), remakeFolder(w, path.Dir(rel), c.place.GitDir)); err == nil {
			err = g.carry(c)
		}
	}
	return err
}

// remakeFolder makes those of the folders from gitDir down to rel that are missing, each like the one above it.
func remakeFolder(w *walker, rel, gitDir string) error {
	if rel == gitDir {
		return nil
	} else if err := remakeFolder(w, path.Dir(rel), gitDir); err != nil {
		return err
	}
	at, err := w.find(Name(rel))
	if err != nil || at.info != nil {
		return err
	}
	like, err := at.dir.Stat(".")
	if err == nil {
		err = at.dir.Mkdir(at.name, 0o700)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	owner := factsOf(like)
	return errors.Join(chmodFolder(at.dir, at.name, like.Mode(), like), giveTo(at.dir, at.name, owner.uid, owner.gid))
}

// carry makes one change under the lock that git would take for it.
func (g *gitOrder) carry(c *Change) error {
	if lock := lockOf(c); lock != "" && !g.locks[lock] {
		if err := g.lock(lock); err != nil {
			return err
		}
		defer g.unlock(lock)
	}
	at, err := g.host.find(c.Path)
	switch part := c.gitPart(); {
	case err != nil:
	case c.place.Rule == policy.GitObject && at.info != nil: // its name says what it holds, however it is compressed
		g.applied[c] = at.info
		return nil
	case part == ref, part == refRemoval, part == head:
		return g.carryRef(c, at)
	case c.New == nil || at.state(c) != Conflict:
	case c.place.InGitDir() == gitrepo.TableList:
		return g.tablesBeside(c, at)
	case part == reflog:
		return g.mergeLog(c, at)
	case g.forced[c], c.isGitNote():
		return g.putOver(c, at, nil)
	}
	if err = g.put(c); errors.Is(err, ErrNotEmpty) && c.New == nil {
		g.applied[c], err = nil, nil
	}
	return err
}

// put makes a change once the guard has admitted it.
func (g *gitOrder) put(c *Change) error {
	if c.clears() {
		err := g.step(c, g.recorder.keeping(func(c *Change, at dirEntry) error {
			if c.Old.isFile() && at.info != nil {
				if err := g.repo(c).guard.Admit(c.place, nil); err != nil {
					return err
				}
			}
			return g.clear(c, at)
		}))
		if err != nil || c.New == nil {
			return err
		}
	}
	return g.step(c, g.recorder.keeping(func(c *Change, at dirEntry) error {
		if c.New.isFile() {
			if err := g.read(c, func(content *io.SectionReader) error { return g.repo(c).guard.Admit(c.place, content) }); err != nil {
				return err
			}
		}
		return g.place(c, at)
	}))
}

// putOver is put for whatever the host has at c's path now. If content is not nil, it takes the place of the code's.
func (g *gitOrder) putOver(c *Change, at dirEntry, content []byte) (err error) {
	over := *c
	if over.Old = nil; at.info != nil {
		over.Old = EntryOf(at.info, "", false)
		if over.Old.SHA256, err = at.sum(io.Discard); err != nil {
			return err
		}
	}
	if content != nil {
		sum := sha256.Sum256(content)
		over.content, over.New = content, &Entry{Mode: c.Latest().Mode, Size: int64(len(content)), SHA256: hex.EncodeToString(sum[:])}
	}
	if err := g.put(&over); err != nil {
		return err
	}
	g.applied[c] = g.applied[&over]
	delete(g.applied, &over)
	return nil
}

// read gives use the new content of a file.
func (g *gitOrder) read(c *Change, use func(*io.SectionReader) error) error {
	if c.content != nil {
		return use(io.NewSectionReader(bytes.NewReader(c.content), 0, c.New.Size))
	}
	at, err := g.contents.find(c)
	if err != nil {
		return err
	}
	return at.read(use)
}

// maxText bounds a ref or a reflog that is read whole.
const maxText = 64 << 20

func readText(text *string) func(*io.SectionReader) error {
	return func(content *io.SectionReader) error {
		if content.Size() > maxText {
			return fs.ErrInvalid
		}
		data, err := io.ReadAll(content)
		*text = string(data)
		return err
	}
}
