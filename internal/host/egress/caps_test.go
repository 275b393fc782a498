package egress

import (
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

func TestTheCapOnConnections(t *testing.T) {
	flood := egresstest.ServeTCP(t, func(c *net.TCPConn) {
		for range 1024 {
			if _, err := c.Write(make([]byte, 64<<10)); err != nil {
				return
			}
		}
	})
	r := newRig(t, Config{Allow: []string{at("api.test", flood)}, MaxConnections: 2})
	first := r.mustConnect("api.test", flood)
	r.mustConnect("api.test", flood)
	if r.reaches("api.test", flood) {
		t.Fatal("a third connection is allowed")
	}
	r.wantDenial("api.test", "its 2 connections")
	_ = first.Close()
	eventually(t, "an abandoned download frees its place", func() bool { return r.reaches("api.test", flood) })
}

func TestTheCapOnBytesCutsADownload(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		r := newRig(t, Config{Allow: []string{"api.test"}, MaxBytes: 1 << 20})
		if _, body := do(t, r.client(), "GET", scheme+"://api.test/zeros/600000", ""); len(body) != 600000 {
			t.Fatalf("got %d bytes", len(body))
		}
		resp, err := r.client().Get(scheme + "://api.test/zeros/600000")
		if err != nil {
			t.Fatal(err)
		}
		if n, err := io.Copy(io.Discard, resp.Body); err == nil || n > 1<<20-600000 {
			t.Errorf("got %d more bytes, and %v", n, err)
		}
		r.wantDenial("api.test", "its 1048576 bytes")
		if r.reaches("api.test", 80) {
			t.Error("a new connection is allowed")
		}
	}
}

func TestTheCapOnBytesCountsUploadsAndHeaders(t *testing.T) {
	port, received := sink(t)
	for _, upload := range []string{
		strings.Repeat("\x00", 50_000),
		"GET / HTTP/1.1\r\nHost: api.test\r\nX: " + strings.Repeat("x", 50_000) + "\r\n\r\n",
	} {
		r := newRig(t, Config{Allow: []string{at("api.test", port)}, MaxBytes: 10_000})
		_, _ = io.WriteString(r.mustConnect("api.test", port), upload) // may be cut
		if got := <-received; len(got) > 10_000 {
			t.Errorf("%d bytes got out", len(got))
		}
		r.wantDenial("api.test", "its 10000 bytes")
	}
}

func TestStreamsThatTheGuestKeepsOpenAreBounded(t *testing.T) {
	g, err := New(Config{MaxConnections: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	host, guest := egresstest.Sessions(t)
	var accepts atomic.Int64
	go g.Serve(func() (net.Conn, error) {
		accepts.Add(1)
		return host.Accept()
	})
	const bound = 130
	var last *egressmsg.Conn
	for range bound {
		raw, err := guest.Open()
		if err != nil {
			t.Fatal(err)
		}
		last = egressmsg.NewConn(raw)
		send(t, last, "nonsense")
		wantCut(t, last)
	}
	if n := accepts.Load(); n != bound {
		t.Fatalf("%d calls of accept, want %d", n, bound)
	}
	_ = last.Close()
	eventually(t, "a closed stream frees its place", func() bool { return accepts.Load() == bound+1 })
}

func TestCloseCutsOpenConnections(t *testing.T) {
	r := newRig(t, allow("api.test"))
	idle, used := r.mustConnect("api.test", 443), r.mustConnect("api.test", 80)
	exchange(t, used, getHello)
	r.Close()
	wantCut(t, idle)
	wantCut(t, used)
	eventually(t, "nothing stays open", func() bool { return r.conns.Load() == 0 })
}

func TestDecisionsAreSlowedAfterABurst(t *testing.T) {
	g, err := New(Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer g.Close()
	now := time.Now().Add(time.Hour)
	reserve := func(at time.Time) time.Duration { return g.decisions.ReserveN(at, 1).DelayFrom(at) }
	for i := range 4096 {
		if wait := reserve(now); wait > 0 {
			t.Fatalf("decision %d waits %v", i, wait)
		}
	}
	if wait := reserve(now); wait != 5*time.Millisecond {
		t.Errorf("the next waits %v", wait)
	}
	if wait := reserve(now.Add(time.Second)); wait > 0 {
		t.Errorf("a second later one waits %v", wait)
	}
}
