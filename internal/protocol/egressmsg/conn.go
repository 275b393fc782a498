package egressmsg

import (
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// ErrReset is what a reader gets when the peer closed without CloseWrite.
var ErrReset = errors.New("the connection was cut")

const (
	headerSize = 4
	maxChunk   = 64 << 10
)

// Conn gives a multiplexed stream the three endings that TCP has. The stream
// has only one, so a cut download would look complete, and a sender would not
// learn that nobody listens. Data therefore goes in chunks, each after its
// length. An empty chunk is a half close, and the stream's end is a full one.
type Conn struct {
	net.Conn // its Close must end only the sending side, as yamux's does

	gone      chan struct{}
	startWait sync.Once

	readMu sync.Mutex
	header [headerSize]byte
	have   int // bytes of header
	left   int // bytes of the current chunk
	ended  bool

	writeMu sync.Mutex
	out     []byte
	broken  error

	mu     sync.Mutex // taken last; orders deadlines with Close
	closed bool
	fixed  bool // the read deadline belongs to awaitPeer or Abandon
}

// NewConn takes over stream.
func NewConn(stream net.Conn) *Conn { return &Conn{Conn: stream, gone: make(chan struct{})} }

// Gone is closed once the peer has closed its end, and this end has either
// read all that was sent or been closed too.
func (c *Conn) Gone() <-chan struct{} { return c.gone }

// Read can be called again after a timeout.
func (c *Conn) Read(p []byte) (int, error) {
	c.readMu.Lock()
	defer c.readMu.Unlock()
	if c.isClosed() {
		return 0, net.ErrClosed
	}
	for c.left == 0 && !c.ended {
		n, err := c.Conn.Read(c.header[c.have:])
		if err != nil {
			return 0, c.explain(err)
		}
		c.have += n
		if c.have == headerSize {
			size := binary.BigEndian.Uint32(c.header[:])
			if size > maxChunk {
				return 0, ErrReset
			}
			c.have, c.left, c.ended = 0, int(size), size == 0
		}
	}
	if c.ended {
		c.awaitPeer()
		return 0, io.EOF
	}
	n, err := c.Conn.Read(p[:min(len(p), c.left)])
	c.left -= n
	return n, c.explain(err)
}

// explain turns the multiplexer's timeout into the usual one, which is the
// only kind that crypto/tls survives.
func (c *Conn) explain(err error) error {
	timeout, ok := errors.AsType[net.Error](err)
	switch {
	case err == nil:
		return nil
	case c.isClosed():
		return net.ErrClosed
	case ok && timeout.Timeout():
		return os.ErrDeadlineExceeded
	}
	return ErrReset
}

// awaitPeer discards what still comes, so that the multiplexer can forget the
// stream and the peer's writes do not block.
func (c *Conn) awaitPeer() {
	c.startWait.Do(func() {
		go func() {
			c.readMu.Lock() // A Read in progress leaves first.
			c.mu.Lock()
			if !c.fixed {
				c.fixed = true
				_ = c.Conn.SetReadDeadline(time.Time{})
			}
			c.mu.Unlock()
			c.readMu.Unlock()
			_, _ = io.Copy(io.Discard, c.Conn)
			close(c.gone)
		}()
	})
}

func (c *Conn) Write(p []byte) (int, error) {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	for sent := 0; sent < len(p); {
		chunk := p[sent:min(len(p), sent+maxChunk)]
		if err := c.send(chunk); err != nil {
			return sent, err
		}
		sent += len(chunk)
	}
	return len(p), nil
}

// CloseWrite tells the peer that what it has been sent is complete.
func (c *Conn) CloseWrite() error {
	c.writeMu.Lock()
	defer c.writeMu.Unlock()
	err := c.send(nil)
	c.broken = net.ErrClosed
	return err
}

func (c *Conn) send(chunk []byte) error {
	select {
	case <-c.gone:
		return ErrReset
	default:
	}
	if c.isClosed() {
		return net.ErrClosed
	}
	if c.broken == nil {
		c.out = append(binary.BigEndian.AppendUint32(c.out[:0], uint32(len(chunk))), chunk...)
		_, err := c.Conn.Write(c.out)
		c.broken = c.explain(err)
	}
	return c.broken
}

// Close wakes whatever is blocked on c. Unless CloseWrite came first, the peer
// sees ErrReset.
func (c *Conn) Close() error {
	c.mu.Lock()
	c.closed = true
	_ = c.Conn.SetWriteDeadline(time.Unix(1, 0))
	if !c.fixed {
		_ = c.Conn.SetReadDeadline(time.Unix(1, 0))
	}
	c.mu.Unlock()
	c.awaitPeer()
	return c.Conn.Close()
}

// Abandon stops waiting for the peer, and must come before the session is
// closed: while yamux shuts down, each Read that is blocked on it spins, and a
// hundred of those can hold the shutdown up for seconds.
func (c *Conn) Abandon() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed, c.fixed = true, true
	_ = c.Conn.SetDeadline(time.Unix(1, 0))
}

func (c *Conn) isClosed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.closed
}

// SetDeadline implements net.Conn.
func (c *Conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// SetReadDeadline implements net.Conn.
func (c *Conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed || c.fixed {
		return nil
	}
	return c.Conn.SetReadDeadline(t)
}

// SetWriteDeadline implements net.Conn.
func (c *Conn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil
	}
	return c.Conn.SetWriteDeadline(t)
}
