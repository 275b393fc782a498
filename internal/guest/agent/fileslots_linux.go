package agent

import (
	"cmp"
	"io"

	"github.com/sable/sable/internal/protocol"
)

// fileSlots is a semaphore that bounds how many file calls work at once. Each system call in progress takes a thread, and
// the code may have used up the process limit that it shares with the guest.
type fileSlots chan struct{}

func newFileSlots() fileSlots { return make(fileSlots, spareThreads/3) }

// turn is what an operation holds while it works: a slot, and a thread that has its user's ids. Either may be nil.
type turn struct {
	slots   fileSlots
	ids     *ids
	restore func()
}

// take must be followed by leave, even if it fails.
func (t *turn) take() (err error) {
	if t.slots != nil {
		t.slots <- struct{}{}
	}
	if t.ids != nil {
		t.restore, err = t.ids.assume()
	}
	return err
}

func (t *turn) leave() {
	if t.restore != nil {
		t.restore()
	}
	if t.slots != nil {
		<-t.slots
	}
}

// conn frames stream for a call that has its turn. The call leaves that while it waits for the host, so a slow
// transfer holds up no other, and keeps no thread.
func (t *turn) conn(stream io.ReadWriter) *protocol.Conn {
	return protocol.NewConn(yielding{stream, t}, protocol.MaxHostFrame)
}

type yielding struct {
	stream io.ReadWriter
	turn   *turn
}

func (y yielding) Read(p []byte) (int, error)  { return y.turn.without(y.stream.Read, p) }
func (y yielding) Write(p []byte) (int, error) { return y.turn.without(y.stream.Write, p) }

func (t *turn) without(wait func([]byte) (int, error), p []byte) (int, error) {
	t.leave()
	n, err := wait(p)
	if lost := t.take(); lost != nil { // nothing more may be done with the wrong ids
		return 0, cmp.Or(err, lost)
	}
	return n, err
}
