package egressmsg_test

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

func pair(t *testing.T) (*egressmsg.Conn, net.Conn) {
	host, guest := egresstest.Sessions(t)
	theirs, err := guest.Open()
	if err != nil {
		t.Fatal(err)
	}
	ours, err := host.Accept()
	if err != nil {
		t.Fatal(err)
	}
	return egressmsg.NewConn(ours), theirs
}

func TestACloseIsCompleteOnlyAfterCloseWrite(t *testing.T) {
	for complete, want := range map[bool]error{true: nil, false: egressmsg.ErrReset} {
		a, raw := pair(t)
		b := egressmsg.NewConn(raw)
		go func() {
			_, _ = b.Write(make([]byte, 1<<20))
			if complete {
				_ = b.CloseWrite()
			}
			_ = b.Close()
		}()
		if n, err := io.Copy(io.Discard, a); n != 1<<20 || !errors.Is(err, want) {
			t.Errorf("got %d bytes and %v, want %v", n, err, want)
		}
		_ = a.Close()
		<-a.Gone()
		<-b.Gone()
	}
}

func TestAReadResumesAfterATimeout(t *testing.T) {
	a, raw := pair(t)
	_, _ = raw.Write([]byte{0, 0})
	_ = a.SetReadDeadline(time.Now().Add(20 * time.Millisecond))
	if _, err := a.Read(make([]byte, 9)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	_ = a.SetReadDeadline(time.Time{})
	_, _ = raw.Write([]byte{0, 2, 'o', 'k', 0, 0, 0, 0})
	if got, err := io.ReadAll(a); string(got) != "ok" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAnOversizedChunkCutsTheConnection(t *testing.T) {
	a, raw := pair(t)
	_, _ = raw.Write([]byte{0xff, 0xff, 0xff, 0xff, 'x'})
	for range 2 {
		if _, err := a.Read(make([]byte, 9)); !errors.Is(err, egressmsg.ErrReset) {
			t.Errorf("got %v", err)
		}
	}
}
