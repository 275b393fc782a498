package guest

import (
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/wire"
)

// maxBacklog is the most that a pipe can be made to hold.
const maxBacklog = 1 << 20

var chunks = sync.Pool{New: func() any { return new([wire.Chunk]byte) }}

// pump carries one of a process's outputs to the current call, if there is one.
type pump struct {
	file  *os.File
	kind  wire.Kind
	start sync.Once

	mu   sync.Mutex // held from a read until its delivery, which keeps the order
	sink func(wire.Kind, []byte)
}

func (p *pump) attach(sink func(wire.Kind, []byte)) {
	p.mu.Lock()
	p.sink = sink
	p.mu.Unlock()
	p.start.Do(func() { go p.run() })
}

func (p *pump) run() {
	defer p.file.Close()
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
	buf := chunks.Get().(*[wire.Chunk]byte)
	defer chunks.Put(buf)
	n, err := unix.Read(fd, buf[:])
	if n > 0 && p.sink != nil {
		p.sink(p.kind, buf[:n])
	}
	return n, err
}

func (p *pump) detach() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if raw, err := p.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // fails if the pump has seen the end already
			for moved, n := 0, 1; n > 0 && moved < maxBacklog; moved += n {
				n, _ = p.move(int(fd))
			}
		})
	}
	p.sink = nil
}
