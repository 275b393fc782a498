package gitrepo

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"github.com/sable/sable/internal/workspace/policy"
)

// ErrRefused is wrapped by each refusal.
var ErrRefused = errors.New("the host's git repository does not take this change")

// maxOwn bounds how many of the code's commits are remembered. Any more are kept as if they were the host's.
const maxOwn = 100_000

// Guard checks the changes to all the git directories in one host folder. It is not safe for concurrent use.
type Guard struct {
	root    *os.Root
	repos   map[string]*Repo   // by git directory
	keepers map[string]*keeper // by common directory
}

// NewGuard reads nothing yet.
func NewGuard(folder *os.Root) *Guard {
	return &Guard{root: folder, repos: map[string]*Repo{}, keepers: map[string]*keeper{}}
}

// Admit is called just before the host's entry at place gets this content, or with nil is removed.
// Objects must arrive before the refs that name them, and a pack before its index.
func (g *Guard) Admit(place policy.Place, content *io.SectionReader) error {
	if place.Rule != policy.GitRef && place.Rule != policy.GitIndex && place.Rule != policy.GitObject {
		return nil
	}
	c := g.change(place, content)
	defer c.close()
	what, err := "a ref", error(nil)
	switch name := policy.Fold(c.name); {
	case place.Rule == policy.GitObject:
		what, err = "an object or pack", c.admitObject()
	case place.Rule == policy.GitIndex:
		if content != nil {
			what, err = "the index", c.format.verifyIndex(content)
		}
	case name == TableList:
		what, err = "the refs", c.admitTableList()
	case name == "packed-refs":
		what, err = name, c.admitPacked()
	case name == "shallow":
		what, err = "the list of shallow commits", c.admitShallow()
	case strings.HasPrefix(name, "logs/"):
		what, err = "a reflog", c.admitLog()
	default:
		err = c.admitRef(name == "head")
	}
	if err != nil {
		return fmt.Errorf("%w to %s: %w", ErrRefused, what, withoutPath(err))
	}
	return nil
}

// withoutPath drops the name of a file, which the code may have chosen, from an error.
func withoutPath(err error) error {
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		return inner.Err
	} else if inner, ok := errors.AsType[*os.LinkError](err); ok {
		return inner.Err
	}
	return err
}

// Settle removes the refs that Admit wrote for commits which turn out to be reachable anyway.
func (g *Guard) Settle() error {
	var all error
	for _, k := range g.keepers {
		if err := k.settle(); err != nil {
			all = errors.Join(all, fmt.Errorf("cannot update %s in the host's git repository: %w", keptRefs, withoutPath(err)))
		}
	}
	clear(g.repos) // the host may make another repository there
	return all
}

// change is one call of Admit.
type change struct {
	*store
	keeper     *keeper
	path, name string // in the folder, and in the git directory
	content    *io.SectionReader
}

func (g *Guard) change(place policy.Place, content *io.SectionReader) *change {
	repo := g.repos[place.GitDir]
	if repo == nil {
		repo = Open(g.root, place.GitDir)
		g.repos[place.GitDir] = repo
	}
	k := g.keepers[repo.Common]
	if k == nil || k.repo.format != repo.format || k.repo.reftable != repo.reftable {
		k = &keeper{repo: repo, own: idSet{}, pending: idSet{}, written: idSet{}}
		g.keepers[repo.Common] = k
	}
	return &change{store: repo.store(), keeper: k, path: place.Path, name: place.InGitDir(), content: content}
}

func (c *change) admitObject() error {
	if c.content == nil {
		return errors.New("objects are never removed")
	}
	var fresh []ID
	found := func(id ID, k kind) {
		if (k == commitKind || k == tagKind) && len(c.keeper.own)+len(fresh) < maxOwn && c.lacks(id) {
			fresh = append(fresh, id)
		}
	}
	if err := c.verifyObjects(found); err != nil {
		return err
	}
	for _, id := range fresh {
		c.keeper.own[id] = true
	}
	return nil
}

func (c *change) verifyObjects(found func(ID, kind)) (err error) {
	data, index := c.content, c.content
	switch extension := path.Ext(c.path); extension {
	case "":
		id, ok := c.format.parse(path.Base(path.Dir(c.path)) + path.Base(c.path))
		if !ok {
			return errForged
		}
		k, err := c.format.verifyLoose(id, c.content)
		if err == nil {
			found(id, k)
		}
		return err
	case ".ref":
		return c.admitTable()
	case ".idx":
		if data, err = c.openIfThere(strings.TrimSuffix(c.path, extension) + ".pack"); data == nil && err == nil {
			return errors.New("the index of a pack came before the pack")
		}
	case ".pack":
		if index, err = c.openIfThere(strings.TrimSuffix(c.path, extension) + ".idx"); index == nil && err == nil {
			_, err = packCount(data) // git reads no further until there is an index
			return err
		}
	default:
		return errMalformed
	}
	if err != nil {
		return err
	}
	p, err := openPack(c.format, data, index, &c.cache)
	if err != nil {
		return err
	}
	return p.verify(found)
}
