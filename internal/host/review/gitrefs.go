package review

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/policy"
)

// logged returns the Path of the ref that a reflog belongs to.
func logged(c *Change) Name { return c.inGitDir(c.place.InGitDir()[len("logs/"):]) }

// branch returns the Path of the ref that is checked out in c's git directory once the changes are applied, or "".
func (g *gitOrder) branch(c *Change) Name {
	repo := g.repo(c)
	text := policy.InRoot{Root: repo.walker.Root}.Line(path.Join(repo.Dir, "HEAD"))
	if change := g.byPath[c.inGitDir("HEAD")]; change != nil && change.New.isFile() {
		_ = g.read(change, readText(&text)) // then it is refused itself
	}
	if name := gitrepo.Branch(text); name != "" {
		return repo.common(name)
	}
	return ""
}

// carryRef moves a ref that the host has not. Otherwise the code's commit gets a ref of its own beside the host's.
func (g *gitOrder) carryRef(c *Change, at dirEntry) error {
	repo, name := g.repo(c), c.place.InGitDir()
	packed, err := repo.Packed(name)
	if err != nil {
		return err
	}
	_, codePacked := g.applied[g.byPath[repo.common("packed-refs")]]
	switch {
	case at.info != nil || c.New == nil || packed == "" || codePacked:
		err = g.put(c)
	case g.startedFrom(c, packed.String()): // the host has it in packed-refs alone
		err = g.putOver(c, at, nil)
	default:
		err = ErrConflict
	}
	if !errors.Is(err, ErrConflict) {
		return err
	}
	if c.gitPart() == head {
		name = "refs/heads/HEAD"
	}
	name += g.asideSuffix(c)
	var value string
	if c.New != nil {
		_ = g.read(c, readText(&value)) // the conflict is reported either way
	} else if codePacked && packed != "" {
		value = packed.String() + "\n"
	}
	if !c.Beside && value != "" && gitrepo.Branch(value) == "" {
		c.Beside = g.addRef(c, name, value) == nil
	}
	if !c.Beside {
		return ErrConflict
	}
	return fmt.Errorf("%w; the code's commit is at %q, for git to merge", ErrConflict, name)
}

// tablesBeside is for a reftable repository in which both sides have changed refs. The code's commits get refs beside the host's.
func (g *gitOrder) tablesBeside(c *Change, at dirEntry) error {
	var added []string
	var list []byte
	err := g.read(c, func(content *io.SectionReader) (err error) {
		added, list, err = g.repo(c).Aside(content, g.asideSuffix(c))
		return err
	})
	if err == nil && list != nil {
		err = g.putOver(c, at, list)
		delete(g.applied, c)
	}
	if c.Beside = err == nil && len(added) > 0; !c.Beside {
		return ErrConflict
	}
	return fmt.Errorf("%w; the code's commit is at %q, for git to merge", ErrConflict, strings.Join(added[:min(len(added), 5)], ", "))
}

// addRef makes a ref in c's repository, unless an apply that was killed has.
func (g *gitOrder) addRef(c *Change, name, value string) error {
	repo := g.repo(c)
	added := &Change{Path: repo.common(name), New: c.Latest(), Blob: c.Blob, place: g.judge.policy(repo.number).Judge(path.Join(repo.Common, name), 0)}
	at, err := g.host.find(added.Path)
	if err == nil && at.info == nil {
		err = g.putOver(added, at, []byte(value))
		delete(g.applied, added)
	}
	return err
}

// startedFrom reports whether the code may have found a ref at that commit.
func (g *gitOrder) startedFrom(c *Change, id string) bool {
	if c.Old != nil && c.Old.SHA256 != "" {
		sum := sha256.Sum256([]byte(id + "\n"))
		return c.Old.SHA256 == hex.EncodeToString(sum[:])
	}
	if log := g.byPath[c.inGitDir("logs/"+c.place.InGitDir())]; log != nil && log.New.isFile() {
		if _, added, err := g.addedLines(log); err == nil && added != "" {
			return strings.HasPrefix(added, id+" ")
		}
	}
	return c.Old == nil // and if that is wrong, the guard keeps the host's commit
}

// addedLines returns the host's reflog, and the lines of the code's after the last one that both have.
func (g *gitOrder) addedLines(c *Change) (hosts, added string, err error) {
	if at, err := g.contents.host.find(c.Path); err == nil && at.info != nil {
		if err := at.read(readText(&hosts)); err != nil {
			return "", "", err
		}
	}
	var codes string
	if err := g.read(c, readText(&codes)); err != nil {
		return "", "", err
	}
	known := map[string]bool{}
	for line := range strings.Lines(hosts) {
		known[line] = true
	}
	end := 0
	added = codes
	for line := range strings.Lines(codes) {
		if end += len(line); known[line] {
			added = codes[end:]
		}
	}
	return hosts, added, nil
}

// mergeLog adds the code's new lines to a reflog that the host has written to as well.
func (g *gitOrder) mergeLog(c *Change, at dirEntry) error {
	hosts, added, err := g.addedLines(c)
	if err == nil {
		err = g.putOver(c, at, []byte(hosts+added))
	}
	if err == nil && at.info != nil {
		g.applied[c] = at.info // the host has moved on from that, so a copy gets the merged log
	}
	return err
}
