package resumable

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"testing"
)

// switchboard is a vendor's channel: the remote end stays, and what it sends while no host is connected is lost.
type switchboard struct {
	remote net.Conn

	mu   sync.Mutex
	host net.Conn
}

func newSwitchboard(t *testing.T, remote *Line, preamble string) *switchboard {
	near, far := net.Pipe()
	t.Cleanup(func() { near.Close() })
	go func() {
		_, _ = io.WriteString(far, preamble)
		remote.Fail(remote.Carry(far, io.Discard))
	}()
	return &switchboard{remote: near}
}

func (s *switchboard) run() {
	for buffer := make([]byte, 4096); ; {
		n, err := s.remote.Read(buffer)
		if err != nil {
			return
		}
		s.mu.Lock()
		host := s.host
		s.mu.Unlock()
		_, _ = host.Write(buffer[:n])
	}
}

// connect returns a channel that breaks, in the middle of whatever passes, once the host has sent so many bytes.
func (s *switchboard) connect(lasts int64) net.Conn {
	near, far := net.Pipe()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.host = far
	go func() {
		_, _ = io.CopyN(s.remote, far, lasts)
		far.Close()
	}()
	return near
}

func TestEveryByteComesOnceOverChannelsThatBreak(t *testing.T) {
	for seed := range byte(4) {
		source := rand.NewChaCha8([32]byte{seed})
		sent := make([]byte, 2*window+12345)
		_, _ = source.Read(sent)
		copy(sent, strings.Repeat(delimiter+escape+"f"+escape+escape+"e", maxPayload/2))

		host, remote := Host(), Remote()
		board := newSwitchboard(t, remote, "$ a prompt")
		go func() {
			_, _ = io.CopyN(remote, remote, int64(len(sent)))
			remote.End([]byte("goodbye"))
		}()
		go func() { _, _ = host.Write(sent) }()
		var preamble bytes.Buffer
		breaks := make(chan int)
		go func() {
			random, count := rand.New(source), 0
			channel := board.connect(700_000)
			go board.run()
			for ; host.Carry(channel, &preamble) != nil; count++ {
				channel = board.connect(1 + random.Int64N(window))
			}
			breaks <- count
		}()
		back, err := io.ReadAll(host)
		if count := <-breaks; err != nil || !bytes.Equal(back, sent) || count < 2 {
			t.Errorf("seed %d: %v after %d of %d bytes and %d breaks", seed, err, len(back), len(sent), count)
		}
		if preamble.String() != "$ a prompt" || string(host.Trailer()) != "goodbye" {
			t.Errorf("seed %d: the preamble is %.100q and the trailer %q", seed, &preamble, host.Trailer())
		}
	}
}

// replay is a channel that says what it was given.
type replay struct{ io.Reader }

func (replay) Write(p []byte) (int, error) { return len(p), nil }
func (replay) Close() error                { return nil }

func TestHostTypesNothingIntoAShell(t *testing.T) {
	host := Host()
	_, _ = host.Write([]byte("rm -r important\n"))
	host.update(host.requestResend)
	if batch := host.due(nil); len(batch) > 0 {
		t.Errorf("before it has heard a frame, the host sends %q", batch)
	}
	host.take(&frame{})
	if batch := host.due(nil); !bytes.Contains(batch, []byte("important")) {
		t.Errorf("afterwards, the host sends %q", batch)
	}
}

func TestHostileFarSide(t *testing.T) {
	var flood []byte
	for offset := uint64(0); offset < 4*window; offset += maxPayload {
		flood = (&frame{offset: offset, payload: make([]byte, maxPayload)}).appendTo(flood)
	}
	for name, input := range map[string][]byte{"passes the window": flood, "acknowledges what was never sent": (&frame{ack: 1}).appendTo(nil)} {
		host := Host()
		err := host.Carry(replay{bytes.NewReader(input)}, io.Discard)
		var held int
		host.update(func() { held = host.in.Len() })
		if !errors.Is(err, ErrBroken) || held > window+maxPayload {
			t.Errorf("one that %s: %v, with %d bytes held", name, err, held)
		}
	}
	if err := Host().Carry(replay{io.LimitReader(zeros{}, 1<<30)}, io.Discard); err == nil || errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("an endless frame: %v", err)
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}
