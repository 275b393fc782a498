package cgroup

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/base/cleanup"
)

// ServerCeiling is one memory cgroup around the shares of all tenants.
//
// The kernel would answer a shortage there by killing the largest process, whoever
// it belongs to. So this cgroup makes processes wait at its limit instead, and
// its owner must watch Used and choose what to end.
type ServerCeiling struct {
	parent, dir string
	v2          bool
	record      *cleanup.Record
	users       int // shares' lock guards it
}

// OpenServerCeiling puts every tenant's sandbox that this process makes from now
// on beneath one ceiling, which has no limit until SetLimit. Close it after the last of them.
func OpenServerCeiling(ctx context.Context, startScope ScopeStarter) (*ServerCeiling, error) {
	shares.Lock()
	defer shares.Unlock()
	if c := shares.ceiling; c != nil {
		c.users++
		return c, nil
	}
	id, own := uniqueID("tenants"), ownCgroups()
	c := &ServerCeiling{parent: own["memory"], record: cleanup.Begin(id), users: 1}
	prepare := stallAtLimitV1
	if c.parent == "" && own["pids"] == "" && own[""] != "" {
		c.parent, c.v2, prepare = serverBaseV2(ctx, own[""], cleanup.Prefix+id, startScope), true, enable
	}
	if c.parent == "" || !mayWrite(c.parent) || c.v2 && !slices.Contains(controllersIn(c.parent+"/cgroup.subtree_control"), "memory") {
		return nil, errors.New("no memory cgroup is delegated to this process")
	}
	c.dir = filepath.Join(c.parent, cleanup.Prefix+id)
	if err := makeAll(c.record, []string{c.dir}, prepare); err != nil {
		return nil, err
	}
	shares.ceiling = c
	return c, nil
}

// ceilingBaseV2 returns the cgroup that holds the open ceiling, or "". It may be a scope
// of a user's systemd, which does not mark it as delegated.
func ceilingBaseV2() string {
	shares.Lock()
	defer shares.Unlock()
	if c := shares.ceiling; c != nil && c.v2 {
		return c.parent
	}
	return ""
}

func stallAtLimitV1(dir string) error {
	// Kernels before 5.11 count a child's memory only if they are asked to. They refuse the write if the parent has asked.
	if read(dir+"/memory.use_hierarchy") == "0" {
		if err := write(dir, "memory.use_hierarchy", "1"); err != nil {
			return err
		}
	}
	return errors.Join(write(dir, "memory.oom_control", "1"), write(dir, "memory.swappiness", "0"))
}

// Close removes the ceiling with its last user.
func (c *ServerCeiling) Close() error {
	shares.Lock()
	defer shares.Unlock()
	c.users--
	if c.users > 0 {
		return nil
	}
	shares.ceiling = nil
	return c.record.Release()
}

// SetLimit moves the limit. It kills nothing: v1 keeps the old one while more than the new one is in use.
func (c *ServerCeiling) SetLimit(bytes int64) {
	if !c.v2 {
		_ = write(c.dir, "memory.limit_in_bytes", strconv.FormatInt(bytes, 10))
		return
	}
	// v2 slows a process ever more as it passes memory.high. memory.max is for one that gets far past it all the same.
	_ = write(c.dir, "memory.high", strconv.FormatInt(bytes, 10))
	used := max(bytes, unreclaimable(c.dir))
	_ = write(c.dir, "memory.max", strconv.FormatInt(used+used/32, 10))
}

// Used returns the memory that only ending a sandbox can free, and whether a process waits for some.
func (c *ServerCeiling) Used() (bytes int64, stalled bool) {
	return unreclaimable(c.dir), !c.v2 && figures(c.dir + "/memory.oom_control")["under_oom"] > 0
}

// LimitTenants gives those tenants' shares a limit each, and takes the others' away. A tenant that
// reaches its own affects no other: v2 slows its processes, and v1 kills the largest of them.
func (c *ServerCeiling) LimitTenants(limits map[string]int64) {
	for tenant, s := range c.shares() {
		limit := limits[tenant]
		if change := limit - s.limit.Load(); max(change, -change) <= min(limit/128, 16<<20) {
			continue
		}
		if c.limitShare(filepath.Join(c.dir, s.name), limit) == nil { // else it has ended, or holds more; the next call tries again
			s.limit.Store(limit)
		}
	}
}

func (c *ServerCeiling) limitShare(dir string, limit int64) error {
	value := strconv.FormatInt(cmp.Or(limit, math.MaxInt64), 10)
	if c.v2 {
		return write(dir, "memory.high", value)
	}
	// The share has inherited the ceiling's setting to wait at the limit, which on v1 makes system calls fail.
	return errors.Join(write(dir, "memory.oom_control", "0"), write(dir, "memory.limit_in_bytes", value))
}

// shares returns those beneath the ceiling, by tenant.
func (c *ServerCeiling) shares() map[string]*share {
	shares.Lock()
	defer shares.Unlock()
	beneath := map[string]*share{}
	for key, s := range shares.open {
		if key.ceiling == c {
			beneath[key.tenant] = s
		}
	}
	return beneath
}

// shareDirs returns the folder of each tenant's share.
func (c *ServerCeiling) shareDirs() map[string]string {
	dirs := map[string]string{}
	for tenant, s := range c.shares() {
		dirs[tenant] = filepath.Join(c.dir, s.name)
	}
	return dirs
}

// Tenants returns what each tenant holds: its code, guests, scratch space in memory and pools.
func (c *ServerCeiling) Tenants() map[string]int64 {
	used := map[string]int64{}
	for tenant, dir := range c.shareDirs() {
		used[tenant] = charged(dir)
	}
	return used
}

// Sandboxes returns what each of a tenant's sandboxes holds, by ID.
func (c *ServerCeiling) Sandboxes(tenant string) map[string]int64 {
	dir, used := c.shareDirs()[tenant], map[string]int64{}
	entries, _ := os.ReadDir(dir) // the share may have just ended
	for _, entry := range entries {
		if id, ok := strings.CutPrefix(entry.Name(), cleanup.Prefix); ok {
			used[id] = charged(filepath.Join(dir, entry.Name()))
		}
	}
	return used
}

// Holds reports whether a sandbox lies beneath the ceiling.
func (c *ServerCeiling) Holds(tenant, id string) bool {
	dir := c.shareDirs()[tenant]
	return dir != "" && exists(filepath.Join(dir, cleanup.Prefix+id))
}
