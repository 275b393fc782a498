package agent

import (
	"io"

	"github.com/sable/sable/internal/protocol"
)

// fileSlots is a semaphore that bounds how many file calls work at once. Each system call in progress takes a thread, and
// the code may have used up the process limit that it shares with the guest.
type fileSlots chan struct{}

func newFileSlots() fileSlots { return make(fileSlots, spareThreads/3) }

func (s fileSlots) acquire() { s <- struct{}{} }
func (s fileSlots) release() { <-s }

// conn frames stream for a call that holds a slot. The call releases the slot while it waits for the host, so a slow
// transfer holds up no other.
func (s fileSlots) conn(stream io.ReadWriter) *protocol.Conn {
	return protocol.NewConn(yielding{stream, s}, protocol.MaxHostFrame)
}

type yielding struct {
	stream    io.ReadWriter
	fileSlots fileSlots
}

func (y yielding) Read(p []byte) (int, error) {
	y.fileSlots.release()
	defer y.fileSlots.acquire()
	return y.stream.Read(p)
}

func (y yielding) Write(p []byte) (int, error) {
	y.fileSlots.release()
	defer y.fileSlots.acquire()
	return y.stream.Write(p)
}
