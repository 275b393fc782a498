package gitrepo

import (
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"path"

	"github.com/sable/sable/internal/workspace/policy"
)

// nearby is how many commits are read to see that a ref only moves forward, which spares writing anything.
const nearby = 64

func (c *change) admitRef(isHead bool) (err error) {
	var next ID
	switch {
	case c.content == nil && isHead:
		return errors.New("HEAD is never removed")
	case c.content == nil:
	case !isHead && !validRef(c.name):
		return errors.New("git allows no such name")
	default:
		if next, err = c.format.parseRef(c.content); err != nil {
			return err
		}
	}
	old, err := c.readRef(c.path)
	isNew := errors.Is(err, fs.ErrNotExist)
	if err != nil && !isNew {
		return err
	}
	lost := idSet{old: true}
	if !isHead && c.Dir == c.Common && (isNew || c.content == nil) {
		folded, stays := policy.Fold(c.name), false
		err := c.eachHostPacked(func(name string, id ID) {
			if c.content == nil {
				stays = stays || name == c.name && id == old
			} else if policy.Fold(name) == folded { // the new file covers it
				lost[id] = true
			}
		})
		if err != nil || stays {
			return err
		}
	}
	if next == "" && !isHead {
		if err := c.addLogged(lost, c.Dir, c.name); err != nil {
			return err
		}
	}
	delete(lost, "")
	if next != "" {
		c.dropReached(lost, []ID{next}, nearby)
		lost = c.keeper.hostsPart(c.store, lost)
		c.dropReached(lost, []ID{next}, nearby)
	}
	return c.keeper.keep(c.store, lost)
}

// addLogged adds what the reflog of a ref names. Git passes over the log once the ref is gone.
func (c *change) addLogged(lost idSet, gitDir, name string) error {
	log, err := c.openIfThere(path.Join(gitDir, "logs", name))
	if err != nil {
		return err
	}
	return eachLine(log, true, func(line string) error {
		if from, to, _, ok := c.format.parseLog(line); ok {
			lost[from], lost[to] = true, true
		}
		return nil
	})
}

func (c *change) admitPacked() error {
	next, twice := map[string]ID{}, false
	err := c.format.eachPacked(c.content, func(name string, id ID) {
		twice = twice || next[name] != ""
		next[name] = id
	})
	if err != nil {
		return err
	} else if twice {
		return errMalformed
	}
	lost, gone := idSet{}, []string{}
	err = c.eachHostPacked(func(name string, id ID) {
		switch next[name] {
		case id:
			delete(next, name)
			return
		case "":
			gone = append(gone, name)
		}
		lost[id] = true
	})
	if err != nil {
		return err
	}
	for name, id := range next {
		if !isReserved(name) || name == keptName(id) {
			continue
		} else if loose, _ := c.readRef(path.Join(c.Common, name)); loose != id { // packing the host's own is no change
			return errors.New("refs/replace and refs/sable are the host's alone")
		}
	}
	for _, name := range gone {
		s := change{store: c.Repo.store()} // so that the logs do not all stay open
		err := s.addLogged(lost, c.Common, name)
		s.close()
		if err != nil {
			return err
		}
	}
	return c.keeper.keep(c.store, lost)
}

// admitLog keeps what the lines that go have named. A line with another date counts as gone, since git drops old ones.
func (c *change) admitLog() error {
	type digest [sha256.Size]byte
	next := map[digest]ID{}
	err := eachLine(c.content, false, func(line string) error {
		from, _, event, ok := c.format.parseLog(line)
		if !ok {
			return errMalformed
		}
		next[sha256.Sum256([]byte(event))] = from
		return nil
	})
	var old *io.SectionReader
	if err == nil {
		old, err = c.openIfThere(c.path)
	}
	if err != nil {
		return err
	}
	lost, named := idSet{}, idSet{}
	err = eachLine(old, true, func(line string) error {
		if from, to, event, ok := c.format.parseLog(line); ok {
			lost[from], lost[to] = true, true
			if nextFrom, stays := next[sha256.Sum256([]byte(event))]; stays {
				named[nextFrom], named[to] = true, true
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	for id := range named {
		delete(lost, id)
	}
	if len(lost) > nearby { // most of a long log is on a branch, and no ref changes here
		c.dropReachable(lost, nil, maxSearch)
	}
	return c.keeper.keep(c.store, lost)
}

func (c *change) admitShallow() error {
	next, err := c.format.parseShallow(c.content)
	if err != nil {
		return err
	}
	old, err := c.shallow()
	if err != nil {
		return err
	}
	for id := range next {
		if old[id] || c.lacks(id) {
			continue
		}
		n, err := c.node(id)
		if err != nil {
			return err
		}
		cut := idSet{}
		for _, parent := range n.parents {
			cut[parent] = true
		}
		if len(c.keeper.hostsPart(c.store, cut)) > 0 {
			return errors.New("it would cut off history that the host has; fetch without --depth")
		}
	}
	for id := range old {
		if next[id] {
			continue
		}
		n, _ := c.node(id) // git drops the commits that it no longer has
		for _, parent := range n.parents {
			if c.lacks(parent) {
				return errors.New("git would look for history that the host does not have")
			}
		}
	}
	return nil
}
