package egressmsg

import (
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// halfClosedIdle ends a half-closed connection that has gone quiet. TCP does
// not tell a peer that has finished sending from one that has left.
const halfClosedIdle = 5 * time.Minute

// Copy copies src to dst until EOF, with one write for each read. Its buffer
// grows only when reads fill it, so a quiet connection costs little memory.
func Copy(dst io.Writer, src io.Reader) error {
	buf := make([]byte, 4<<10)
	for {
		n, err := src.Read(buf)
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if n == len(buf) && n < maxChunk {
			buf = make([]byte, 2*n)
		}
	}
}

// Join copies both ways, passing on half closes and cuts, until both directions
// have ended or gone is closed. gone is the stream's Gone. Join closes both
// connections.
func Join(stream, socket net.Conn, gone <-chan struct{}) {
	defer stream.Close()
	defer socket.Close()
	var halfClosed, delivered atomic.Bool
	pump := func(dst, src net.Conn) {
		if Copy(dst, idleReader{src, &halfClosed}) != nil {
			if !delivered.Load() { // or a reset would discard the end of it
				Abort(socket)
			}
			_ = socket.Close()
			_ = stream.Close()
			return
		}
		if dst == socket {
			delivered.Store(true)
		}
		_ = CloseWrite(dst)
		halfClosed.Store(true)
		_ = dst.SetReadDeadline(time.Now().Add(halfClosedIdle))
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		pump(stream, socket)
	}()
	pump(socket, stream)
	select {
	case <-sent:
	case <-gone:
	}
}

type idleReader struct {
	conn       net.Conn
	halfClosed *atomic.Bool
}

func (r idleReader) Read(p []byte) (int, error) {
	if r.halfClosed.Load() {
		_ = r.conn.SetReadDeadline(time.Now().Add(halfClosedIdle))
	}
	return r.conn.Read(p)
}

// CloseWrite half-closes c, or closes it if it cannot do that.
func CloseWrite(c net.Conn) error {
	if half, ok := c.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// Abort closes c so that a TCP peer sees a reset.
func Abort(c net.Conn) {
	if tcp, ok := c.(interface{ SetLinger(int) error }); ok {
		_ = tcp.SetLinger(0)
	}
	_ = c.Close()
}
