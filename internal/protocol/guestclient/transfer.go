package guestclient

import (
	"bufio"
	"context"
	"errors"
	"io"
	"time"

	"github.com/sable/sable/internal/protocol"
)

// Download copies a file to w. An error from w ends it, and is returned as it is.
func (c *Client) Download(ctx context.Context, path string, w io.Writer) error {
	return c.Receive(ctx, &protocol.Request{Op: protocol.OpRead, Path: protocol.Text(path)}, w)
}

// Receive is Download for any request that is answered with data.
func (c *Client) Receive(ctx context.Context, request *protocol.Request, w io.Writer) error {
	op, err := c.Open(ctx, request)
	if err != nil {
		return err
	}
	defer op.Close()
	var writeErr error
	_, err = op.WriteTo(writerFunc(func(p []byte) (n int, err error) {
		defer op.ResetTimeout()
		n, writeErr = w.Write(p)
		return n, writeErr
	}))
	if writeErr != nil {
		return writeErr
	}
	return op.Fail(err)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// Upload sends a request with r as its content. An error from r ends it, and is returned as it is.
func (c *Client) Upload(ctx context.Context, request *protocol.Request, r io.Reader) error {
	op, err := c.Open(ctx, request)
	if err != nil {
		return err
	}
	defer op.Close()
	// The guest may refuse at any point, and then reads no more.
	answer := make(chan error, 1)
	_ = op.stream.SetReadDeadline(time.Time{})
	go func() {
		answer <- op.Expect(protocol.KindOK, nil)
		op.stream.Close()
	}()
	for buf := make([]byte, protocol.Chunk); ctx.Err() == nil; {
		n, readErr := r.Read(buf)
		op.ResetTimeout()
		if _, err := op.Write(buf[:n]); err != nil {
			break
		}
		if errors.Is(readErr, io.EOF) {
			_ = op.Send(protocol.KindEOF, nil) // a failure shows in the answer
			break
		}
		if readErr != nil {
			op.stream.Close()
			<-answer // by then the guest has removed what it had
			return readErr
		}
		_ = op.stream.SetReadDeadline(time.Time{}) // the time that r takes is not the guest's
	}
	op.ResetTimeout()
	return op.Fail(<-answer)
}

// Exchange sends a request and has talk do the rest. An error from talk is the guest's fault.
func (c *Client) Exchange(ctx context.Context, request *protocol.Request, talk func(*protocol.Conn) error) error {
	op, err := c.Open(ctx, request)
	if err != nil {
		return err
	}
	defer op.Close()
	stream := &timedStream{op: op}
	batched := &batchedStream{stream, bufio.NewWriterSize(stream, protocol.Chunk)}
	if err = talk(protocol.NewConn(batched, protocol.MaxGuestFrame)); err == nil {
		err = batched.Flush()
	}
	return op.Fail(err)
}

// batchedStream joins small frames, since each write waits its turn on the session. It sends them before it reads.
type batchedStream struct {
	in io.Reader
	*bufio.Writer
}

func (s *batchedStream) Read(buf []byte) (int, error) {
	if err := s.Flush(); err != nil {
		return 0, err
	}
	return s.in.Read(buf)
}

// timedStream gives the guest Timeout for each MiB that moves. The host's own time does not count.
type timedStream struct {
	op     *Operation
	moved  int
	waited time.Duration
}

func (s *timedStream) Read(buf []byte) (int, error)  { return s.move(s.op.stream.Read, buf) }
func (s *timedStream) Write(buf []byte) (int, error) { return s.move(s.op.stream.Write, buf) }

func (s *timedStream) move(how func([]byte) (int, error), buf []byte) (int, error) {
	start := time.Now()
	s.op.setDeadline(start.Add(Timeout - s.waited))
	n, err := how(buf)
	s.moved += n
	s.waited += time.Since(start)
	if s.moved >= 1<<20 {
		s.moved, s.waited = 0, 0
	}
	return n, err
}
