package guest

import (
	"io"

	"github.com/sable/sable/internal/wire"
)

// turns bounds how many file calls work at once. Each system call in progress
// takes a thread, and the code may have used up the limit that it shares with the guest.
type turns chan struct{}

func newTurns() turns { return make(turns, spareThreads/3) }

func (t turns) take() { t <- struct{}{} }
func (t turns) give() { <-t }

// conn frames stream for a call that has a turn. The call gives it up while it
// waits for the host, so a slow transfer holds up no other.
func (t turns) conn(stream io.ReadWriter) *wire.Conn {
	return wire.NewConn(yielding{stream, t}, wire.MaxHostFrame)
}

type yielding struct {
	stream io.ReadWriter
	turns  turns
}

func (y yielding) Read(p []byte) (int, error) {
	y.turns.give()
	defer y.turns.take()
	return y.stream.Read(p)
}

func (y yielding) Write(p []byte) (int, error) {
	y.turns.give()
	defer y.turns.take()
	return y.stream.Write(p)
}
