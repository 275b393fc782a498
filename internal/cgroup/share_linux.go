package cgroup

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/sable/sable/internal/lease"
)

// share is a cgroup around one tenant's sandboxes. It has no limits. The kernel
// divides the processors among siblings, so with it a tenant that keeps thirty
// sandboxes busy gets no more of them than one that has a single sandbox.
type share struct {
	key     shareKey
	dir     string
	lease   *lease.Lease
	members int
}

type shareKey struct{ parent, tenant string }

// shares holds those of this process, which no other process joins.
var shares = struct {
	sync.Mutex
	open map[shareKey]*share
}{open: map[shareKey]*share{}}

// joinShare returns the folder to make the ceiling in: the tenant's share in
// parent, or parent itself if there is no tenant. prepare is for a new share.
func (g *Group) joinShare(parent string, prepare func(dir string) error) (string, error) {
	key := shareKey{parent, g.request.Tenant}
	if key.tenant == "" {
		return parent, nil
	}
	shares.Lock()
	defer shares.Unlock()
	s := shares.open[key]
	if s == nil {
		id := "tenant-" + strings.ToLower(rand.Text())
		s = &share{key: key, dir: filepath.Join(parent, lease.Prefix+id), lease: lease.Begin(id)}
		err := s.lease.AddCgroups(s.dir)
		if err == nil {
			err = os.Mkdir(s.dir, 0o755)
		}
		if err == nil && prepare != nil {
			err = prepare(s.dir)
		}
		if err != nil {
			return "", errors.Join(err, s.lease.Release())
		}
		shares.open[key] = s
	}
	s.members++
	g.share = s
	return s.dir, nil
}

// Leave removes the tenant's share if no other sandbox is in it. Call it after
// the request's lease has been released. g may be nil.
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
	return s.lease.Release()
}
