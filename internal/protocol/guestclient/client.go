// Package guestclient is the host's end of the protocol. It sends a guest requests, each on
// a stream of its own, and gives the guest up if it breaks the protocol or stops answering.
package guestclient

import (
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sable/sable/internal/protocol"
)

const (
	// Heartbeat is how long the guest outlives a host that has fallen silent.
	Heartbeat = time.Minute
	// Timeout is how long the guest may take over work of its own, such as scanning a large workspace.
	Timeout = 2 * time.Minute
)

// The causes for which a guest is given up, besides protocol.ErrProtocol.
var (
	ErrEnded  = errors.New("its guest ended")
	ErrSilent = errors.New("its guest stopped answering")
)

// Client speaks to one guest. It is safe for concurrent use. A request fails with a
// *protocol.Failure if the guest refuses it, with its context's error, or with what giveUp returns.
type Client struct {
	session *yamux.Session
	giveUp  func(cause error) error
}

// New starts a session on the guest's stream. giveUp is called, perhaps many times, once
// the guest cannot be relied on. It destroys the guest, and returns the error for callers.
func New(stream io.ReadWriteCloser, giveUp func(cause error) error) (*Client, error) {
	session, err := protocol.HostSession(stream)
	if err != nil {
		return nil, err
	}
	return &Client{session, giveUp}, nil
}

// Close ends the session and every operation.
func (c *Client) Close() { c.session.Close() }

// Accept waits for a stream that the guest opens, as it does for the code's connections.
func (c *Client) Accept() (net.Conn, error) { return c.session.Accept() }

// KeepAlive pings the guest until the session ends.
func (c *Client) KeepAlive() {
	tick := time.NewTicker(Heartbeat / 6)
	defer tick.Stop()
	for {
		select {
		case <-c.session.CloseChan():
			_ = c.giveUp(ErrEnded)
			return
		case <-tick.C:
			if _, err := c.session.Ping(); errors.Is(err, yamux.ErrTimeout) {
				_ = c.giveUp(ErrSilent)
			}
		}
	}
}

// Ask makes a request that has one answer. answer may be nil.
func (c *Client) Ask(ctx context.Context, request *protocol.Request, answer any) error {
	op, err := c.Open(ctx, request)
	if err != nil {
		return err
	}
	defer op.Close()
	return op.Fail(op.Expect(protocol.KindOK, answer))
}

// List makes a request that is answered with batches of entries, and passes each on.
func (c *Client) List(ctx context.Context, request *protocol.Request, each func([]protocol.Entry) error) (protocol.Listed, error) {
	op, err := c.Open(ctx, request)
	if err != nil {
		return protocol.Listed{}, err
	}
	defer op.Close()
	return op.Entries(each)
}

// Changes lists what has changed in the copied folders since it was last called.
func (c *Client) Changes(ctx context.Context, each func([]protocol.Entry) error) (protocol.Listed, error) {
	return c.List(ctx, &protocol.Request{Op: protocol.OpChanges}, each)
}

// Dial connects to a port on the guest's loopback. ctx bounds only the connecting.
func (c *Client) Dial(ctx context.Context, port int) (net.Conn, error) {
	op, err := c.Open(ctx, &protocol.Request{Op: protocol.OpDial, Port: port})
	if err != nil {
		return nil, err
	}
	err = op.Fail(op.Expect(protocol.KindOK, nil))
	if err == nil && !op.detach() {
		err = ctx.Err()
	}
	if err != nil {
		op.Close()
		return nil, err
	}
	_ = op.stream.SetDeadline(time.Time{})
	return protocol.HalfCloser{Stream: op.stream}, nil
}
