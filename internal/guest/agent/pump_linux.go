package agent

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
)

// maxBacklog is the most that a pipe can be made to hold.
const maxBacklog = 1 << 20

var chunks = sync.Pool{New: func() any { return new([protocol.Chunk]byte) }}

// pump carries one of a process's outputs to a sink: its call while it has one, and else the earlier output.
type pump struct {
	file  *os.File
	kind  protocol.Kind
	start sync.Once
	ended atomic.Bool // every writer has closed it, and all has been delivered

	mu   sync.Mutex // held from a read until its delivery, which keeps the order
	sink func(protocol.Kind, []byte)
}

// attach gives the old sink what has been written so far, and the new one all that follows. A nil sink discards it.
func (p *pump) attach(sink func(protocol.Kind, []byte)) {
	p.mu.Lock()
	if p.sink != nil {
		p.moveBacklog()
	}
	p.sink = sink
	p.mu.Unlock()
	p.start.Do(func() { go p.run() })
}

func (p *pump) run() {
	defer p.file.Close()
	defer p.ended.Store(true)
	raw, err := p.file.SyscallConn()
	if err != nil {
		return
	}
	_ = raw.Read(func(fd uintptr) (done bool) {
		for {
			p.mu.Lock()
			n, err := p.move(int(fd))
			p.mu.Unlock()
			if n <= 0 {
				return !errors.Is(err, unix.EAGAIN)
			}
		}
	})
}

func (p *pump) move(fd int) (int, error) {
	buf := chunks.Get().(*[protocol.Chunk]byte)
	defer chunks.Put(buf)
	n, err := unix.Read(fd, buf[:])
	if n > 0 && p.sink != nil {
		p.sink(p.kind, buf[:n])
	}
	if n == 0 {
		p.ended.Store(true)
	}
	return n, err
}

// drain delivers what has been written so far.
func (p *pump) drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.moveBacklog()
}

func (p *pump) moveBacklog() {
	if p.ended.Load() {
		return
	}
	_ = fdpass.Use(p.file, func(fd int) error { // fails if the pump has seen the end already
		// What was written before now fits in the pipe. A writer that keeps it full is not waited for.
		backlog, err := unix.FcntlInt(uintptr(fd), unix.F_GETPIPE_SZ, 0)
		if err != nil { // a terminal or a socket
			backlog = maxBacklog
		}
		for moved, n := 0, 1; n > 0 && moved <= backlog; moved += n {
			n, _ = p.move(fd)
		}
		return nil
	})
}
