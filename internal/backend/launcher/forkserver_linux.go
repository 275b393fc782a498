package launcher

import (
	"context"
	"os"
	"runtime"
	"slices"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
)

const heldCgroups = setup.Held + "/cgroup"

// forkServer is the host's side of a setup.ForkServer. It lasts as long as anything that it started.
type forkServer struct {
	*Instance
	requests *os.File
	held     map[protocol.Text]protocol.Text // for each mount's guest path, where the fork server keeps its source

	mu    sync.Mutex
	users int
}

// startForkServer starts one, and counts the caller as its first user. The zygote will run in its cgroup for code.
func startForkServer(ctx context.Context, plan *backend.Plan, level string) (*forkServer, error) {
	s := &forkServer{held: map[protocol.Text]protocol.Text{}, users: 1}
	if _, err := Start(ctx, plan, level, s.build); err != nil {
		return nil, err
	}
	return s, nil
}

func (s *forkServer) build(ctx context.Context, in *Instance) (err error) {
	s.Instance = in
	config := &setup.ForkServer{Config: setup.Config{Version: protocol.Version, Scratch: setup.Scratch{Size: 4 << 10, Inodes: 1}}}
	if err := in.describeImage(ctx, &config.Config); err != nil {
		return err
	}
	if err := s.describeMounts(config); err != nil {
		return err
	}
	// The zygote pays for the pages that it has changed since each fork, while
	// that fork lives. The fork server runs only Sable's code, and pays for the start of each guest.
	_, zygote := in.Limits()
	unbounded := cgroup.Limits{Memory: 1 << 50, Pids: 1 << 21, CPUs: zygote.CPUs + float64(runtime.NumCPU())}
	if _, err := in.Limit(unbounded, &zygote); err != nil {
		return err
	}
	var theirs *os.File
	if s.requests, theirs, err = fdpass.Pair(unix.SOCK_SEQPACKET); err != nil {
		return err
	}
	in.undo, config.Requests = append(in.undo, func() { s.requests.Close() }), in.Pass(theirs)

	attributes := in.Namespaces(protocol.UID, append(slices.Clone(setup.Capabilities), unix.CAP_SETUID, unix.CAP_SETGID))
	others := in.User.Others()
	attributes.UidMappings, attributes.GidMappings = append(attributes.UidMappings, others...), append(attributes.GidMappings, others...)
	if err := in.Launch(ctx, "forkserver", attributes); err != nil {
		return err
	}
	if base := in.Group.Base(); base != "" {
		config.Mounts = append(config.Mounts, setup.Entry{Path: heldCgroups, Source: &setup.Source{Path: protocol.Text(base)}})
	}
	return in.SetUp(ctx, config)
}

// describeMounts has the fork server keep the source of each mount that is bound. Each sandbox adds its own masks and its own gate.
func (s *forkServer) describeMounts(config *setup.ForkServer) error {
	config.Mounts = InstalledLinks(s.Plan)
	for i, m := range slices.Concat(s.Plan.Mounts, s.Plan.Installed.Mounts) {
		config.Points = append(config.Points, setup.Point{Path: protocol.Text(m.Guest), Dir: m.Dir})
		if m.Alias != "" {
			config.Points = append(config.Points, setup.Point{Path: protocol.Text(m.Alias), Dir: true})
		}
		if i < len(s.Plan.Mounts) && backend.NeedsGate(&m) {
			continue
		}
		source, err := s.source(&m)
		if err != nil {
			return err
		}
		held := protocol.Text(setup.Held + "/" + strconv.Itoa(i))
		s.held[protocol.Text(m.Guest)], config.Mounts = held, append(config.Mounts, setup.Entry{Path: held, Source: source, Writable: m.Writable})
	}
	return nil
}

// keep has a gate last as long as the fork server.
func (s *forkServer) keep(gate backend.Gate) {
	if gate != nil {
		s.undo = append(s.undo, gate.Close)
		go gate.ServeReplays(func([]protocol.Entry) (bool, error) { return false, nil }) //nolint:errcheck // a fork that needs it then fails
	}
}

// startSandbox is like Start, but the fork server starts the guest. The sandbox counts as one of its users.
func (s *forkServer) startSandbox(ctx context.Context, plan *backend.Plan, build func(context.Context, *Instance) error) (*Instance, error) {
	s.mu.Lock()
	alive := s.users > 0
	if alive {
		s.users++
	}
	s.mu.Unlock()
	if !alive {
		return nil, errdefs.Unavailablef("the pool has been closed")
	}
	in := newInstance(plan, s.Details.Level)
	in.forkServer, in.Details.Env, in.Details.ImageID = s, s.Details.Env, s.Details.ImageID
	in.Details.ImageReplaced, in.Details.ImageFolders = s.Details.ImageReplaced, s.Details.ImageFolders
	if err := in.build(ctx, build); err != nil {
		return nil, err
	}
	return in, nil
}

// release ends the fork server with its last user.
func (s *forkServer) release() error {
	s.mu.Lock()
	s.users--
	last := s.users == 0
	s.mu.Unlock()
	if !last {
		return nil
	}
	return s.Destroy()
}

// redirect points config's sources at the fork server's copies, since the host's paths are out of its sight.
func (s *forkServer) redirect(config *setup.Config) {
	config.Nested = true
	for _, e := range config.Mounts {
		if e.Source != nil {
			e.Source.Path = s.held[e.Path]
		}
	}
}
