package gitrepo

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/workspace/policy"
)

// A repository in the reftable format has no file for each ref. It has a list of tables, of which
// the later cover the earlier. A table never changes, so each change to a ref is one to the list.

// TableList is the path of that list in a git directory.
const TableList = "reftable/tables.list"

const (
	// maxAside bounds the refs that one conflict adds.
	maxAside = 1000
	// retiredFor is how long a table stays once no list has it. That is longer than an undo can put a list back.
	retiredFor = 8 * 24 * time.Hour
)

// tableNames reads a list.
func tableNames(list *io.SectionReader) (names []string, err error) {
	err = eachLine(list, false, func(name string) error {
		if !policy.IsTable(name) || len(names) == maxPacks {
			return errMalformed
		}
		names = append(names, name)
		return nil
	})
	return names, err
}

func (s *store) hostTables(gitDir string) ([]string, error) {
	list, err := s.open(path.Join(gitDir, TableList))
	if err != nil {
		return nil, err
	}
	return tableNames(list)
}

func (s *store) table(gitDir, name string) (*table, error) {
	rel := path.Join(gitDir, "reftable", name)
	if s.tables[rel] == nil {
		data, err := ReadFile(s.root, rel, maxList)
		if err == nil {
			s.tables[rel], err = s.format.readTable(data, &s.tableRoom)
		}
		if err != nil {
			return nil, err
		}
	}
	return s.tables[rel], nil
}

// stack lays tables over each other.
func (s *store) stack(gitDir string, names []string) (*table, error) {
	all := &table{refs: map[string]tableRecord{}, logs: map[string]tableRecord{}}
	for i, name := range names {
		t, err := s.table(gitDir, name)
		if err != nil {
			return nil, err
		} else if i > 0 && t.first <= all.last {
			return nil, errMalformed
		}
		all.last = t.last
		maps.Copy(all.refs, t.refs)
		maps.Copy(all.logs, t.logs)
	}
	for _, records := range []map[string]tableRecord{all.refs, all.logs} {
		maps.DeleteFunc(records, func(_ string, r tableRecord) bool { return r.deleted })
	}
	return all, nil
}

func (s *store) hostStack(gitDir string) (*table, error) {
	names, err := s.hostTables(gitDir)
	if err != nil {
		return nil, err
	}
	return s.stack(gitDir, names)
}

// headInTables returns the commit that is checked out, or "".
func (s *store) headInTables() ID {
	stack, err := s.hostStack(s.Dir)
	if err != nil {
		return ""
	}
	head := stack.refs["HEAD"]
	if head.target == "" {
		return head.id
	} else if stack, err = s.hostStack(s.Common); err != nil {
		return ""
	}
	return stack.refs[head.target].id
}

func (c *change) admitTable() error {
	data, err := readAll(c.content, maxList)
	if err == nil {
		_, err = c.format.readTable(data, &c.tableRoom)
	}
	return err
}

// admitTableList is admitRef and admitLog for all that a new list changes.
func (c *change) admitTableList() error {
	if c.content == nil || !c.reftable {
		return errMalformed
	}
	names, err := tableNames(c.content)
	if err != nil {
		return err
	}
	next, err := c.stack(c.Dir, names)
	if err != nil {
		return err
	}
	hosts, err := c.hostTables(c.Dir)
	if err != nil {
		return err
	}
	old, err := c.stack(c.Dir, hosts)
	if err != nil {
		return err
	}
	var tips []ID
	for name, ref := range next.refs {
		isRoot := strings.Trim(name, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_-") == "" // as HEAD is
		switch was, ok := old.refs[name]; {
		case ok && ref == was:
		case !isRoot && (!validRef(name) || isReserved(name)), ref.id == "" && (!validRef(ref.target) || isReserved(ref.target)):
			return errors.New("git allows no such name, or it is the host's alone")
		case !isRoot && ref.id != "":
			tips = append(tips, ref.id)
		}
	}
	lost := lostFromLogs(old, next)
	for name, was := range old.refs {
		switch ref, stays := next.refs[name]; {
		case !stays && (name == "HEAD" || isReserved(name)):
			return errors.New("HEAD and refs/replace are never removed")
		case was.id != "" && ref.id != was.id && (name == "HEAD" || validRef(name)):
			lost[was.id] = true
		}
	}
	c.dropReached(lost, tips, nearby)
	if len(lost) > nearby { // most of a long log is on a branch that stays
		for name, ref := range next.refs {
			if ref.id != "" && lasts(name) {
				tips = append(tips, ref.id)
			}
		}
		c.dropReached(lost, tips, maxSearch)
	}
	c.retire(hosts, names)
	return c.keeper.keep(c.store, lost)
}

// retire notes the time at which tables leave the list, and removes those that left it long ago, which git never would.
// What fails costs only room.
func (c *change) retire(old, next []string) {
	dir := path.Join(c.Dir, "reftable")
	for _, name := range old {
		if !slices.Contains(next, name) {
			_ = c.root.Chtimes(dir+"/"+name, time.Time{}, time.Now())
		}
	}
	if time.Since(c.keeper.swept) < time.Hour {
		return
	}
	c.keeper.swept = time.Now()
	_ = List(c.root, dir, func(entry fs.DirEntry) error {
		if name := entry.Name(); policy.IsTable(name) && !slices.Contains(old, name) && !slices.Contains(next, name) {
			if info, err := c.root.Lstat(dir + "/" + name); err == nil && time.Since(info.ModTime()) > retiredFor {
				_ = c.root.Remove(dir + "/" + name)
			}
		}
		return nil
	})
}

// lostFromLogs returns what only the entries that go have named. One with another date counts as gone, and so do those of a ref that goes.
func lostFromLogs(old, next *table) idSet {
	stays := map[[32]byte]ID{}
	for key, entry := range next.logs {
		name, _, _ := strings.Cut(key, "\x00")
		_, had := old.refs[name]
		if _, has := next.refs[name]; has || !had {
			stays[entry.event] = entry.from
		}
	}
	lost := idSet{}
	for _, entry := range old.logs {
		if from, ok := stays[entry.event]; !ok || from != entry.from {
			lost[entry.from] = true
			if !ok {
				lost[entry.id] = true
			}
		}
	}
	return lost
}

// Aside is for a list of the code's that cannot replace the host's, which has changed too. It writes a table that gives a ref with
// the suffix to each of the code's refs that the host's do not lead to. It returns their names, and the host's list with that table.
// The caller holds the list's lock, and has brought the code's tables.
func (r *Repo) Aside(list *io.SectionReader, suffix string) (added []string, next []byte, err error) {
	s := r.store()
	defer s.close()
	codes, codeErr := tableNames(list)
	hosts, hostErr := s.hostTables(r.Dir)
	host, err := s.stack(r.Dir, hosts)
	if err := errors.Join(codeErr, hostErr, err); err != nil {
		return nil, nil, err
	}
	code, err := s.stack(r.Dir, slices.DeleteFunc(codes, func(name string) bool {
		_, err := s.table(r.Dir, name)
		return slices.Contains(hosts, name) || errors.Is(err, fs.ErrNotExist) // one of the host's, which it has merged since
	}))
	if err != nil {
		return nil, nil, err
	}
	wanted, refs := idSet{}, map[string]ID{}
	for name, ref := range code.refs {
		if name == "HEAD" {
			name = "refs/heads/HEAD"
		}
		if ref.id != "" && lasts(name+suffix) && !isReserved(name) && len(name) < maxRef && !s.lacks(ref.id) {
			wanted[ref.id], refs[name+suffix] = true, ref.id
		}
	}
	s.dropReachable(wanted, nil, maxSearch)
	maps.DeleteFunc(refs, func(name string, id ID) bool { return !wanted[id] && host.refs[name].id != id })
	if added = slices.Sorted(maps.Keys(refs)); len(added) > maxAside || r.Dir != r.Common && len(added) > 0 { // a worktree's tables have no branches
		return nil, nil, errTooLarge
	} else if len(wanted) == 0 {
		return added, nil, nil
	}
	update := host.last + 1
	name := fmt.Sprintf("0x%012x-0x%012x-%x.ref", update, update, rand.Text()[:4])
	if err := r.create(path.Join(r.Dir, "reftable", name), r.format.writeTable(update, refs)); err != nil {
		return nil, nil, err
	}
	return added, []byte(strings.Join(append(hosts, name), "\n") + "\n"), nil
}

// keptWorktree is the folder of a worktree that has no files, and only a HEAD at id. It keeps a commit where
// a ref cannot be added, since the list of tables is locked by the very change that drops the commit.
func (r *Repo) keptWorktree(id ID) string {
	return path.Join(r.Common, "worktrees", policy.KeptWorktree+id.String())
}

func (r *Repo) addKeptWorktree(id ID) error {
	const table = "0x000000000001-0x000000000001-00000000.ref"
	dir, draft := r.keptWorktree(id), path.Join(r.Common, policy.KeptWorktree+rand.Text())
	defer r.root.RemoveAll(draft) //nolint:errcheck // git passes over one that stays
	err := errors.Join(r.mkdir(path.Dir(dir)), r.mkdir(draft), r.mkdir(draft+"/reftable"))
	for name, content := range map[string]string{
		"HEAD": "ref: refs/heads/.invalid\n", "commondir": "../..\n", "gitdir": "/" + path.Base(dir) + "/.git\n",
		"locked":  "Sable keeps this commit, which code in a sandbox dropped\n",
		TableList: table + "\n", "reftable/" + table: string(r.format.writeTable(1, map[string]ID{"HEAD": id})),
	} {
		if err == nil {
			err = r.create(draft+"/"+name, []byte(content))
		}
	}
	if err == nil {
		err = r.root.Rename(draft, dir)
	}
	return err
}

// removeKeptWorktree first moves it out of git's sight, since half of one would stop git gc.
func (r *Repo) removeKeptWorktree(id ID) error {
	gone := path.Join(r.Common, policy.KeptWorktree+rand.Text())
	if err := r.root.Rename(r.keptWorktree(id), gone); err != nil {
		return err
	}
	return r.root.RemoveAll(gone)
}
