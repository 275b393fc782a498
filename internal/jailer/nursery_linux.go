package jailer

import (
	"context"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/cgroup"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/parcel"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const heldCgroups = jail.Held + "/cgroup"

// nursery is the host's side of a jail.Nursery. It lasts as long as anything that it started.
type nursery struct {
	*Instance
	requests *os.File
	held     map[wire.Text]wire.Text // where it has the source of each guest path

	mu    sync.Mutex
	users int
}

// startNursery returns one with a single user. Its cgroups for code are the parent's.
func startNursery(ctx context.Context, plan *wall.Plan, level string) (*nursery, error) {
	n := &nursery{held: map[wire.Text]wire.Text{}, users: 1}
	if _, err := Start(ctx, plan, level, n.build); err != nil {
		return nil, err
	}
	return n, nil
}

func (n *nursery) build(ctx context.Context, in *Instance) (err error) {
	n.Instance = in
	config := &jail.Nursery{Config: jail.Config{Version: wire.Version, Scratch: jail.Scratch{Size: 4 << 10, Inodes: 1}}}
	if err := in.describeImage(ctx, &config.Config); err != nil {
		return err
	}
	if err := n.describeMounts(config); err != nil {
		return err
	}
	// The parent pays for the pages that it has changed since each fork, while
	// that fork lives. The nursery runs only Sable's code, and pays for the start of each guest.
	_, parent := in.Limits()
	unbounded := cgroup.Limits{Memory: 1 << 50, Pids: 1 << 21, CPUs: parent.CPUs + float64(runtime.NumCPU())}
	if _, err := in.Limit(unbounded, &parent); err != nil {
		return err
	}
	var theirs *os.File
	if n.requests, theirs, err = parcel.Pair(unix.SOCK_SEQPACKET); err != nil {
		return err
	}
	in.undo, config.Requests = append(in.undo, func() { n.requests.Close() }), in.Pass(theirs)

	attributes := in.Namespaces(wall.UID, append(slices.Clone(jail.Capabilities), unix.CAP_SETUID, unix.CAP_SETGID))
	others := in.User.Others()
	attributes.UidMappings, attributes.GidMappings = append(attributes.UidMappings, others...), append(attributes.GidMappings, others...)
	if err := in.Launch(ctx, "nursery", attributes); err != nil {
		return err
	}
	if base := in.Group.Base(); base != "" {
		config.Mounts = append(config.Mounts, jail.Entry{Path: heldCgroups, Source: &jail.Source{Path: wire.Text(base)}})
	}
	return in.SetUp(ctx, config)
}

// describeMounts has the nursery hold each source whole. Every sandbox lays masks of its own.
func (n *nursery) describeMounts(config *jail.Nursery) error {
	var all jail.Config
	if err := n.DescribeMounts(&all, n.Plan.Mounts); err != nil {
		return err
	}
	for i, e := range all.Mounts {
		if e.Source != nil {
			info, err := os.Stat(string(e.Source.Path))
			if err != nil {
				return err
			}
			config.Points = append(config.Points, jail.Point{Path: e.Path, Dir: info.IsDir()})
			n.held[e.Path] = wire.Text(jail.Held + "/" + strconv.Itoa(i))
			e = jail.Entry{Path: n.held[e.Path], Source: e.Source, Writable: e.Writable}
		}
		config.Mounts = append(config.Mounts, e)
	}
	return nil
}

// nest is Start for a guest that the nursery is to start.
func (n *nursery) nest(ctx context.Context, plan *wall.Plan, build func(context.Context, *Instance) error) (*Instance, error) {
	n.mu.Lock()
	alive := n.users > 0
	if alive {
		n.users++
	}
	n.mu.Unlock()
	if !alive {
		return nil, fault.Unavailablef("the pool has been closed")
	}
	in := newInstance(plan, n.Facts.Level)
	in.nursery, in.Facts.Env, in.Facts.ImageID = n, n.Facts.Env, n.Facts.ImageID
	if err := in.build(ctx, build); err != nil {
		return nil, err
	}
	return in, nil
}

// release ends the nursery with its last user.
func (n *nursery) release() error {
	n.mu.Lock()
	n.users--
	last := n.users == 0
	n.mu.Unlock()
	if !last {
		return nil
	}
	return n.Destroy()
}

// redirect points config's sources at the nursery's copies, since the host's paths are out of its sight.
func (n *nursery) redirect(config *jail.Config) {
	config.Nested = true
	for _, e := range config.Mounts {
		if e.Source != nil {
			e.Source.Path = n.held[e.Path]
		}
	}
}
