package backend

import (
	"context"
	"io"

	"github.com/sable/sable/internal/protocol"
)

// Ask sends one request to a guest that has not started its session, and reads the
// answer, which may be nil. If ctx ends first, it closes the stream and returns ctx's error.
func Ask(ctx context.Context, stream io.ReadWriteCloser, request, answer any) error {
	stop := context.AfterFunc(ctx, func() { stream.Close() })
	err := protocol.NewConn(stream, protocol.MaxGuestFrame).Ask(request, answer)
	if !stop() {
		return ctx.Err()
	}
	return err
}
