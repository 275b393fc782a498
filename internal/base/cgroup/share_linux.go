package cgroup

import (
	"crypto/rand"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/sable/sable/internal/base/cleanup"
)

// share is a cgroup around one tenant's sandboxes. The kernel
// divides the processors and the disks' time equally among siblings, so with it a
// tenant that keeps thirty sandboxes busy gets no more than one that has a single
// sandbox. Beneath a ServerCeiling it also counts and limits the tenant's memory.
type share struct {
	key     shareKey
	name    string
	record  *cleanup.Record
	members int
	limit   atomic.Int64 // on memory, as last written; 0 for none
}

type shareKey struct {
	tenant  string
	parents string
	ceiling *ServerCeiling // nil if it lies beneath none
}

// shares holds those of this process, which no other process joins.
var shares = struct {
	sync.Mutex
	open    map[shareKey]*share
	ceiling *ServerCeiling // nil unless a server has one open
}{open: map[shareKey]*share{}}

func uniqueID(kind string) string { return kind + "-" + strings.ToLower(rand.Text()) }

// joinShare takes this process's cgroups, one for each hierarchy, and returns for
// each the folder to make the sandbox's in: the tenant's share, or the cgroup
// itself if there is no tenant. prepare, if not nil, is for a new share.
func (g *Group) joinShare(own []string, prepare func(dir string) error) (map[string]string, error) {
	folders := map[string]string{}
	for _, dir := range own {
		folders[dir] = dir
	}
	if g.request.Tenant == "" || len(own) == 0 {
		return folders, nil
	}
	shares.Lock()
	defer shares.Unlock()
	key := shareKey{tenant: g.request.Tenant, parents: strings.Join(own, "\n")}
	if c := shares.ceiling; c != nil && folders[c.parent] != "" {
		key.ceiling, folders[c.parent] = c, c.dir
	}
	s := shares.open[key]
	if s == nil {
		id := uniqueID("tenant")
		s = &share{key: key, name: cleanup.Prefix + id, record: cleanup.Begin(id)}
	}
	var dirs []string
	for _, dir := range own {
		folders[dir] = filepath.Join(folders[dir], s.name)
		dirs = append(dirs, folders[dir])
	}
	if s.members == 0 {
		if err := makeAll(s.record, dirs, prepare); err != nil {
			return nil, err
		}
		shares.open[key] = s
	}
	s.members++
	g.share = s
	return folders, nil
}

// makeAll makes cgroups under a cleanup record, which it releases if it fails.
func makeAll(record *cleanup.Record, dirs []string, prepare func(dir string) error) error {
	err := record.AddCgroups(dirs...)
	for _, dir := range dirs {
		if err == nil {
			err = mkdir(dir)
		}
		if err == nil && prepare != nil {
			err = prepare(dir)
		}
	}
	if err != nil {
		return errors.Join(err, record.Release())
	}
	return nil
}

// Leave removes the tenant's share if no other sandbox is in it. Call it after
// the request's cleanup record has been released. g may be nil.
func (g *Group) Leave() error {
	if g == nil || g.share == nil {
		return nil
	}
	s := g.share
	g.share = nil
	shares.Lock()
	s.members--
	last := s.members == 0
	if last {
		delete(shares.open, s.key)
	}
	shares.Unlock()
	if !last {
		return nil
	}
	return s.record.Release()
}
