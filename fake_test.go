package sable

import (
	"context"
	"io"
	"net"
	"sync/atomic"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/protocol"
)

// fakeBackend is a back end whose guest is a function of the test's.
type fakeBackend struct {
	name     string
	can      backend.Capabilities
	level    Level // that it turns out to give, if not the one that it declares
	weakened []backend.Weakness
	failure  error
	oom      bool
	copies   bool   // the plan's mounts, as a back end on another machine does
	earlier  []byte // the frames of the output outside any call
	// serve answers every other request but hello. raw, if set, is the whole guest instead.
	serve func(request *protocol.Request, stream io.ReadWriteCloser)
	raw   func(stream net.Conn)

	started, destroyed atomic.Int32
	heard              atomic.Uint64 // as a guest counts the host's signs of life
}

func newFake(name string, level Level) *fakeBackend {
	return &fakeBackend{name: name, can: backend.Capabilities{Level: string(level), HostImage: true, Paths: true, Network: true}}
}

func (f *fakeBackend) backend() Backend                   { return backend.Only(f) }
func (f *fakeBackend) Name() string                       { return f.name }
func (f *fakeBackend) Capabilities() backend.Capabilities { return f.can }

func (f *fakeBackend) Start(_ context.Context, plan *backend.Plan) (backend.Instance, error) {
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

func (f *fakeBackend) guest(pipe net.Conn) {
	session, _ := protocol.GuestSession(pipe, &f.heard)
	for {
		stream, err := session.AcceptStream()
		if err != nil {
			return
		}
		go func() {
			conn := protocol.NewConn(stream, protocol.MaxHostFrame)
			var request protocol.Request
			if conn.Expect(protocol.KindRequest, &request) != nil {
				return
			}
			if request.Op == protocol.OpHello {
				_ = conn.Answer(protocol.Hello{Version: protocol.Version, Release: version.Stamp}, nil)
			} else if request.Op == protocol.OpEarlier {
				_, _ = stream.Write(f.earlier)
			} else if f.serve != nil {
				f.serve(&request, stream)
			}
			stream.Close()
		}()
	}
}

type fakeInstance struct {
	*fakeBackend
	pipe net.Conn
	plan *backend.Plan
}

func (f *fakeInstance) Stream() io.ReadWriteCloser { return f.pipe }
func (f *fakeInstance) Postmortem() backend.Postmortem {
	return backend.Postmortem{OOM: f.oom, Log: "\x1b[2Jlog"}
}

func (f *fakeInstance) Info() backend.Info {
	info := backend.Info{Level: f.can.Level, Weakened: f.weakened, Workspace: protocol.Workspace, Home: protocol.Home}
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
