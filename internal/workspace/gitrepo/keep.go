package gitrepo

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/workspace/policy"
)

const (
	keptRefs = "refs/sable/kept"
	// maxSearch bounds the commits that are read to find one that need not be kept.
	maxSearch = 200_000
)

func keptName(id ID) string { return keptRefs + "/" + id.String() }

// keeper keeps the host's commits of one repository reachable.
type keeper struct {
	repo *Repo
	// own holds the commits and tags that came from the code.
	own idSet
	// pending holds what has been kept since the last settle, and written all for which this keeper made a ref.
	pending, written idSet
}

// hostsPart returns the objects that the host had. One of the code's own stands for the host's commits that it builds on.
func (k *keeper) hostsPart(s *store, ids idSet) idSet {
	part, seen := idSet{}, idSet{}
	for todo := slices.Collect(maps.Keys(ids)); len(todo) > 0; {
		id := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if seen[id] || strings.Trim(string(id), "\x00") == "" || s.lacks(id) { // a ref to a missing object would stop git gc
			continue
		}
		seen[id] = true
		if !k.own[id] {
			part[id] = true
		} else if n, err := s.node(id); err == nil {
			todo = append(todo, n.parents...)
		} else if !errors.Is(err, errMalformed) {
			part[id] = true
		}
	}
	return part
}

// keep writes refs for objects that are about to lose one.
func (k *keeper) keep(s *store, ids idSet) error {
	for id := range k.hostsPart(s, ids) {
		if err := k.write(id); err != nil {
			return err
		}
		k.pending[id] = true
	}
	return nil
}

func (k *keeper) write(id ID) (err error) {
	for range 3 { // git removes empty folders of refs at any time
		if err = k.tryWrite(id); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

func (k *keeper) tryWrite(id ID) error {
	root, name := k.repo.root, path.Join(k.repo.Common, keptName(id))
	if there, _ := k.repo.readRef(name); there == id {
		return nil
	}
	owner, err := root.Stat(k.repo.Common)
	if err != nil {
		return err
	}
	dir := k.repo.Common
	for part := range strings.SplitSeq(keptRefs, "/") {
		dir = path.Join(dir, part)
		if err := root.Mkdir(dir, owner.Mode().Perm()); err == nil {
			giveTo(owner, root, dir)
		} else if !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	draft := name + "-" + rand.Text() + ".lock" // git passes over such a name
	err = root.WriteFile(draft, []byte(id.String()+"\n"), owner.Mode().Perm()&0o666)
	if err == nil {
		giveTo(owner, root, draft)
		err = root.Rename(draft, name)
	}
	if err != nil {
		_ = root.Remove(draft) // the first error says more
		return err
	}
	k.written[id] = true
	return nil
}

func (k *keeper) settle() error {
	if len(k.pending) == 0 {
		return nil
	}
	s := k.repo.store()
	defer s.close()
	// What was kept earlier may be back on a branch, as after `git stash pop`.
	earlier, all := maps.Clone(k.written), maps.Clone(k.written)
	maps.DeleteFunc(earlier, func(id ID, _ bool) bool { return k.pending[id] })
	maps.Copy(all, k.pending)
	s.dropReachable(earlier, all, nearby)
	needed := maps.Clone(k.pending)
	s.dropReachable(needed, all, maxSearch)
	maps.Copy(needed, earlier)
	var parents []ID
	for id := range needed {
		if n, err := s.node(id); err == nil {
			parents = append(parents, n.parents...)
		}
	}
	if shallow, err := s.shallow(); err == nil && !slices.ContainsFunc(slices.Collect(maps.Keys(shallow)), func(id ID) bool { return needed[id] }) {
		s.dropReached(needed, parents, 1000+len(parents)) // one ref is enough for a line of commits
	}
	for id := range needed { // another sandbox may have removed it, while it was still reachable
		if !k.pending[id] {
			continue
		} else if err := k.write(id); err != nil {
			return err
		}
	}
	for id := range k.written {
		if needed[id] {
			continue
		} else if err := s.root.Remove(path.Join(s.Common, keptName(id))); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		delete(k.written, id)
	}
	clear(k.pending)
	_ = s.root.Remove(path.Join(s.Common, keptRefs)) // if they are empty
	_ = s.root.Remove(path.Join(s.Common, path.Dir(keptRefs)))
	return nil
}

// dropReachable removes from wanted what a lasting ref leads to. HEAD and the reflogs do not last, nor do the kept refs for unsettled.
func (s *store) dropReachable(wanted, unsettled idSet, budget int) {
	if len(wanted) == 0 {
		return
	}
	var tips []ID
	add := func(name string, id ID) {
		switch refGroup(name) {
		case "bisect", "worktree", "rewritten", "prefetch":
		default:
			if id != "" && validRef(name) && (!unsettled[id] || name != keptName(id)) {
				tips = append(tips, id)
			}
		}
	}
	loose := map[string]bool{}
	err := s.eachLoose("refs", func(name string, id ID) {
		if len(loose) <= maxSearch {
			loose[policy.Fold(name)] = true
			add(name, id)
		}
	})
	// The refs that changed last are loose, and are nearly always enough.
	s.dropReached(wanted, tips, budget)
	if err != nil || len(wanted) == 0 || len(loose) > maxSearch {
		return
	}
	tips = nil
	err = s.eachHostPacked(func(name string, id ID) {
		if !loose[policy.Fold(name)] {
			add(name, id)
		}
	})
	if err == nil {
		s.dropReached(wanted, tips, budget)
	}
}
