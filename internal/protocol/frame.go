// Package protocol is the protocol between the host and sable-guest.
//
// One byte stream carries a yamux session. The host opens a yamux stream for
// each operation and sends a Request; both sides then exchange frames: a kind
// byte, a big-endian 32-bit length and the payload. The host treats every
// frame as hostile.
package protocol

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
)

// Kind says what a frame holds.
type Kind byte

// The kinds of frame.
const (
	KindRequest Kind = iota + 1 // host: a Request
	KindData                    // either side: stdin or a file's bytes
	KindEOF                     // either side: no more KindData
	KindOK                      // guest: the operation's answer, and its last frame
	KindFailure                 // guest: a Failure, and the operation's last frame
	KindStarted                 // guest: the call's process is running
	KindStdout                  // guest: output
	KindStderr                  // guest: output
	KindReport                  // guest: what an interpreter's driver wrote
	KindExit                    // guest: an Exit
	KindEntries                 // guest: a batch of Entry
	KindMark                    // guest: a Mark; in a watch, either side, and empty
	kindEnd
)

const (
	// MaxGuestFrame bounds a payload that the host accepts.
	MaxGuestFrame = 256 << 10
	// MaxHostFrame bounds a payload that the guest accepts. A request carries code.
	MaxHostFrame = 80 << 20
	// Chunk is the size in which senders cut a byte stream.
	Chunk = 64 << 10

	headerSize = 5
)

// ErrProtocol marks a peer that broke the protocol.
var ErrProtocol = errors.New("protocol violation")

// Conn frames one stream. Any number of goroutines may send; one may receive.
type Conn struct {
	rw    io.ReadWriter
	limit int
	in    []byte

	mu  sync.Mutex
	out []byte
}

// NewConn frames rw, and refuses incoming payloads larger than limit. It never
// reads past the frame that it returns.
func NewConn(rw io.ReadWriter, limit int) *Conn { return &Conn{rw: rw, limit: limit} }

// Send writes one frame.
func (c *Conn) Send(kind Kind, payload []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.out = binary.BigEndian.AppendUint32(append(c.out[:0], byte(kind)), uint32(len(payload)))
	c.out = append(c.out, payload...)
	_, err := c.rw.Write(c.out)
	return err
}

// SendJSON writes one frame that holds v.
func (c *Conn) SendJSON(kind Kind, v any) error {
	payload, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return c.Send(kind, payload)
}

// Answer ends an operation with err if there is one, else with v.
func (c *Conn) Answer(v any, err error) error {
	if err != nil {
		return c.SendJSON(KindFailure, newFailure(err))
	}
	return c.SendJSON(KindOK, v)
}

// Recv reads one frame. The payload is valid until the next call. A failure
// frame comes back as a *Failure error.
func (c *Conn) Recv() (Kind, []byte, error) {
	var header [headerSize]byte
	if _, err := io.ReadFull(c.rw, header[:]); err != nil {
		return 0, nil, err
	}
	kind, size := Kind(header[0]), binary.BigEndian.Uint32(header[1:])
	if kind == 0 || kind >= kindEnd || size > uint32(c.limit) {
		return 0, nil, fmt.Errorf("%w: a frame of kind %d and %d bytes", ErrProtocol, kind, size)
	}
	if cap(c.in) < int(size) {
		c.in = make([]byte, size)
	}
	payload := c.in[:size]
	if _, err := io.ReadFull(c.rw, payload); err != nil {
		return 0, nil, err
	}
	if kind == KindFailure {
		failure := new(Failure)
		if err := Decode(payload, failure); err != nil {
			return 0, nil, err
		}
		return 0, nil, failure
	}
	return kind, payload, nil
}

// Expect reads one frame of the given kind into v, which may be nil.
func (c *Conn) Expect(want Kind, v any) error {
	kind, payload, err := c.Recv()
	switch {
	case err != nil:
		return err
	case kind != want:
		return Unexpected(kind)
	case v == nil:
		return nil
	}
	return Decode(payload, v)
}

// Ask sends a request whose only frame in return is its answer, which may be nil.
func (c *Conn) Ask(request, answer any) error {
	if err := c.SendJSON(KindRequest, request); err != nil {
		return err
	}
	return c.Expect(KindOK, answer)
}

// Unexpected reports a frame that is out of place.
func Unexpected(kind Kind) error {
	return fmt.Errorf("%w: a frame of kind %d is out of place", ErrProtocol, kind)
}

// Decode parses a frame's payload.
func Decode(payload []byte, v any) error {
	if json.Unmarshal(payload, v) != nil {
		return fmt.Errorf("%w: a malformed %T", ErrProtocol, v)
	}
	return nil
}

// Write sends p as data frames.
func (c *Conn) Write(p []byte) (int, error) {
	for sent := 0; sent < len(p); sent += Chunk {
		if err := c.Send(KindData, p[sent:min(sent+Chunk, len(p))]); err != nil {
			return sent, err
		}
	}
	return len(p), nil
}

// WriteTo copies data frames to w up to the KindEOF frame. A stream that ends
// before it is an error, so a cut transfer is never taken for a whole one.
func (c *Conn) WriteTo(w io.Writer) (int64, error) {
	var total int64
	for {
		kind, payload, err := c.Recv()
		switch {
		case errors.Is(err, io.EOF):
			return total, io.ErrUnexpectedEOF
		case err != nil:
			return total, err
		case kind == KindEOF:
			return total, nil
		case kind != KindData || len(payload) == 0:
			return total, Unexpected(kind)
		}
		n, err := w.Write(payload)
		total += int64(n)
		if err != nil {
			return total, err
		}
	}
}
