package protocol

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.AcceptBacklog = 64
	config.LogOutput = io.Discard
	// The host keeps its own deadlines, and a half-closed connection may last.
	config.EnableKeepAlive = false
	config.StreamCloseTimeout = 0
	config.ConnectionWriteTimeout = time.Minute
	return config
}

// HostSession starts the host's end.
func HostSession(stream io.ReadWriteCloser) (*yamux.Session, error) {
	screened := &screen{r: bufio.NewReaderSize(stream, 8<<10)}
	return yamux.Client(duplex{screened, stream}, sessionConfig())
}

// GuestSession starts the guest's end. It counts every read in heard.
func GuestSession(stream io.ReadWriteCloser, heard *atomic.Uint64) (*yamux.Session, error) {
	return yamux.Server(duplex{counted{stream, heard}, stream}, sessionConfig())
}

type duplex struct {
	io.Reader
	io.WriteCloser
}

type counted struct {
	r     io.Reader
	reads *atomic.Uint64
}

func (c counted) Read(p []byte) (int, error) {
	defer c.reads.Add(1)
	return c.r.Read(p)
}

// The parts of a yamux header that screen looks at.
const (
	muxHeaderSize = 12
	muxTypeData   = 0
	muxTypePing   = 2
	muxFlagSYN    = 1
)

// screen refuses pings from the guest, which has no use for them. yamux
// answers each on a new goroutine, so a flood would grow the host without bound.
type screen struct {
	r    *bufio.Reader
	left int64 // bytes before the next header
}

func (s *screen) Read(p []byte) (int, error) {
	if s.left == 0 {
		header, err := s.r.Peek(muxHeaderSize)
		if err != nil {
			return 0, err
		}
		s.left = muxHeaderSize
		switch flags := binary.BigEndian.Uint16(header[2:]); {
		case header[1] == muxTypeData:
			s.left += int64(binary.BigEndian.Uint32(header[8:]))
		case header[1] == muxTypePing && flags&muxFlagSYN != 0:
			return 0, fmt.Errorf("%w: a ping from the guest", ErrProtocol)
		}
	}
	n, err := s.r.Read(p[:min(int64(len(p)), s.left)])
	s.left -= int64(n)
	return n, err
}

// HalfCloser gives a yamux stream the two ways to close that a TCP connection has.
type HalfCloser struct {
	*yamux.Stream
}

// CloseWrite ends the sending side.
func (h HalfCloser) CloseWrite() error { return h.Stream.Close() }

// Close also ends reads that are waiting.
func (h HalfCloser) Close() error {
	_ = h.SetReadDeadline(time.Unix(1, 0))
	return h.Stream.Close()
}
