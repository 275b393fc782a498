package sable

import (
	"context"
	"io"
	"net"
	"sync/atomic"

	"github.com/sable/sable/internal/version"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// fakeWall is a back end whose guest is a function of the test's.
type fakeWall struct {
	name     string
	can      wall.Capabilities
	level    Level // that it turns out to give, if not the one that it declares
	weakened []wall.Weakness
	failure  error
	oom      bool
	copies   bool // the plan's mounts, as a wall on another machine does
	// serve answers every request but hello. raw, if set, is the whole guest instead.
	serve func(request *wire.Request, stream io.ReadWriteCloser)
	raw   func(stream net.Conn)

	started, destroyed atomic.Int32
	heard              atomic.Uint64 // as a guest counts the host's signs of life
}

func newFake(name string, level Level) *fakeWall {
	return &fakeWall{name: name, can: wall.Capabilities{Level: string(level), HostImage: true, Paths: true, Network: true}}
}

func (f *fakeWall) backend() Backend                { return wall.Only(f) }
func (f *fakeWall) Name() string                    { return f.name }
func (f *fakeWall) Capabilities() wall.Capabilities { return f.can }

func (f *fakeWall) Start(_ context.Context, plan *wall.Plan) (wall.Instance, error) {
	if f.failure != nil {
		return nil, f.failure
	}
	f.started.Add(1)
	host, guest := net.Pipe()
	if f.raw != nil {
		go f.raw(guest)
	} else {
		go f.guest(guest)
	}
	return &fakeInstance{f, host, plan}, nil
}

func (f *fakeWall) guest(pipe net.Conn) {
	session, _ := wire.GuestSession(pipe, &f.heard)
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return
		}
		go func() {
			conn := wire.NewConn(stream, wire.MaxHostFrame)
			var request wire.Request
			if conn.Expect(wire.KindRequest, &request) != nil {
				return
			}
			if request.Op == wire.OpHello {
				_ = conn.Answer(wire.Hello{Version: wire.Version, Release: version.Stamp}, nil)
			} else if f.serve != nil {
				f.serve(&request, stream)
			}
			stream.Close()
		}()
	}
}

type fakeInstance struct {
	*fakeWall
	pipe net.Conn
	plan *wall.Plan
}

func (f *fakeInstance) Stream() io.ReadWriteCloser { return f.pipe }
func (f *fakeInstance) Postmortem() wall.Postmortem {
	return wall.Postmortem{OOM: f.oom, Log: "\x1b[2Jlog"}
}

func (f *fakeInstance) Info() wall.Info {
	info := wall.Info{Level: f.can.Level, Weakened: f.weakened, Workspace: wall.Workspace, Home: wall.Home}
	if f.level != "" {
		info.Level = string(f.level)
	}
	if f.copies {
		info.Copy(f.plan.Mounts)
	}
	return info
}

func (f *fakeInstance) Destroy() error {
	f.destroyed.Add(1)
	return f.pipe.Close()
}
