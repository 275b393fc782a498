package egress

import (
	"bufio"
	"bytes"
	"net"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

// maxHead bounds an HTTP request's head and a TLS ClientHello.
const maxHead = 64 << 10

// peekConn is a connection whose next maxHead bytes can be judged before they
// are read.
type peekConn struct {
	net.Conn
	r *bufio.Reader
}

func newPeekConn(c net.Conn) *peekConn { return &peekConn{c, bufio.NewReaderSize(c, maxHead)} }

func (c *peekConn) Read(p []byte) (int, error) { return c.r.Read(p) }
func (c *peekConn) CloseWrite() error          { return egressmsg.CloseWrite(c.Conn) }

// peekPast waits for more than n bytes, and returns all that have arrived.
func (c *peekConn) peekPast(n int) ([]byte, error) {
	if _, err := c.r.Peek(n + 1); err != nil {
		return nil, err
	}
	return c.r.Peek(c.r.Buffered())
}

// peekHead returns an HTTP message's head without consuming it. The buffer
// bounds it, which net/http's parsers do not.
func peekHead(c *peekConn) ([]byte, error) {
	for seen := 0; ; {
		b, err := c.peekPast(seen)
		if err != nil {
			return nil, err
		}
		for ; seen < len(b); seen++ {
			if head := b[:seen+1]; bytes.HasSuffix(head, []byte("\n\r\n")) || bytes.HasSuffix(head, []byte("\n\n")) {
				return head, nil
			}
		}
	}
}
