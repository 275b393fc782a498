package gitrepo

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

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
	swept            time.Time // when old tables were last looked for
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
	r, name := k.repo, path.Join(k.repo.Common, keptName(id))
	var err error
	if r.reftable {
		if _, err = r.root.Lstat(r.keptWorktree(id)); err == nil {
			return nil
		}
		err = r.addKeptWorktree(id)
	} else {
		if there, _ := r.readRef(name); there == id {
			return nil
		}
		err = errors.Join(r.mkdir(path.Dir(path.Dir(name))), r.mkdir(path.Dir(name)))
		if err == nil {
			err = r.create(name, []byte(id.String()+"\n"))
		}
	}
	if err == nil {
		k.written[id] = true
	}
	return err
}

func (k *keeper) remove(id ID) error {
	if k.repo.reftable {
		return k.repo.removeKeptWorktree(id)
	}
	return k.repo.root.Remove(path.Join(k.repo.Common, keptName(id)))
}

// mkdir makes a folder like the git directory, unless it is there.
func (r *Repo) mkdir(dir string) error {
	owner, err := r.root.Stat(r.Common)
	if err != nil {
		return err
	}
	if err = r.root.Mkdir(dir, owner.Mode().Perm()); err == nil {
		giveTo(owner, r.root, dir)
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// create makes a whole file appear, with the owner of the git directory.
func (r *Repo) create(name string, content []byte) error {
	owner, err := r.root.Stat(r.Common)
	if err != nil {
		return err
	}
	draft := name + "-" + rand.Text() + ".lock" // git passes over such a name
	if err = r.root.WriteFile(draft, content, owner.Mode().Perm()&0o666); err == nil {
		giveTo(owner, r.root, draft)
		err = r.root.Rename(draft, name)
	}
	if err != nil {
		_ = r.root.Remove(draft) // the first error says more
	}
	return err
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
		} else if err := k.remove(id); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		delete(k.written, id)
	}
	clear(k.pending)
	_ = s.root.Remove(path.Join(s.Common, keptRefs)) // if they are empty
	_ = s.root.Remove(path.Join(s.Common, path.Dir(keptRefs)))
	return nil
}

// lasts reports whether a ref stays until someone removes it.
func lasts(name string) bool {
	return validRef(name) && !slices.Contains([]string{"bisect", "worktree", "rewritten", "prefetch"}, refGroup(name))
}

// dropReachable removes from wanted what a lasting ref leads to. HEAD and the reflogs do not last, nor do the kept refs for unsettled.
func (s *store) dropReachable(wanted, unsettled idSet, budget int) {
	if len(wanted) == 0 {
		return
	}
	var tips []ID
	add := func(name string, id ID) {
		if id != "" && lasts(name) && (!unsettled[id] || name != keptName(id)) {
			tips = append(tips, id)
		}
	}
	if s.reftable {
		if stack, err := s.hostStack(s.Common); err == nil {
			for name, ref := range stack.refs {
				add(name, ref.id)
			}
		}
		s.dropReached(wanted, tips, budget)
		return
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
