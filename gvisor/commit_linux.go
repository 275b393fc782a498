package gvisor

import (
	"cmp"
	"context"
	"io"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
)

// instance is a backend.Committer, since a writable layer lies outside gVisor, with runsc's supervisor.
type instance struct {
	*launcher.Instance

	layer *os.File   // leads to the supervisor, if the root is writable
	mu    sync.Mutex // held for each request there
}

// passLayer returns the supervisor's descriptor for setup.Runsc.Layer.
func (in *instance) passLayer() (int, error) {
	ours, theirs, err := fdpass.Pair(unix.SOCK_STREAM)
	if err != nil {
		return 0, err
	}
	in.layer = ours
	in.AfterDestroy(func() { ours.Close() })
	return in.Pass(theirs), nil
}

// expectFIFOs has Commit fail if it does.
func (in *instance) expectFIFOs() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.layer != nil && protocol.NewConn(in.layer, protocol.MaxGuestFrame).Ask(setup.ExpectFIFOs, nil) != nil {
		in.layer.Close()
	}
}

func (in *instance) Commit(ctx context.Context, w io.Writer) error {
	if in.layer == nil {
		return protocol.ErrProtocol
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	defer context.AfterFunc(ctx, func() { in.layer.Close() })()
	conn := protocol.NewConn(in.layer, protocol.MaxGuestFrame)
	err := conn.SendJSON(protocol.KindRequest, setup.PackLayer)
	if err == nil {
		_, err = conn.WriteTo(w)
	}
	if err != nil {
		in.layer.Close() // the rest of this layer must not pass for another
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}
