package gvisor

import (
	"cmp"
	"context"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
)

// instance is a backend.Committer, since a writable layer lies outside gVisor, with runsc's supervisor.
type instance struct {
	*launcher.Instance
	commits *os.File // leads to the supervisor, if the root is writable
}

// passCommits returns the supervisor's descriptor for setup.Runsc.Commits.
func (in *instance) passCommits() (int, error) {
	ours, theirs, err := fdpass.Pair(unix.SOCK_STREAM)
	if err != nil {
		return 0, err
	}
	in.commits = ours
	in.AfterDestroy(func() { ours.Close() })
	return in.Pass(theirs), nil
}

func (in *instance) Commit(ctx context.Context, w io.Writer) error {
	if in.commits == nil {
		return protocol.ErrProtocol
	}
	defer context.AfterFunc(ctx, func() { in.commits.Close() })()
	conn := protocol.NewConn(in.commits, protocol.MaxGuestFrame)
	err := conn.Send(protocol.KindRequest, nil)
	if err == nil {
		_, err = conn.WriteTo(w)
	}
	if err != nil {
		in.commits.Close() // the rest of this layer must not pass for another
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}
