package pod

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// Most policies drop packets, so a probe can only wait. It makes several
// attempts, so that one lost packet does not pass for a policy.
const (
	attempts     = 4
	betweenTries = 100 * time.Millisecond
	probeTime    = time.Second
)

// denials are the errors that a NetworkPolicy can cause.
var denials = []error{
	context.DeadlineExceeded, os.ErrDeadlineExceeded, unix.ETIMEDOUT,
	unix.ECONNREFUSED, unix.EHOSTUNREACH, unix.ENETUNREACH, unix.EPERM, unix.EACCES,
}

// probe tells the host whether this pod can reach the listener that the host names.
func probe(conn *protocol.Conn) error {
	var addresses []netip.Addr
	if err := conn.Expect(protocol.KindRequest, &addresses); err != nil {
		return err
	}
	outcomes := make(chan error, attempts*len(addresses))
	for i := range cap(outcomes) {
		go func() {
			delay := time.Duration(i/len(addresses)) * betweenTries
			time.Sleep(delay)
			peer, err := net.DialTimeout("tcp", netip.AddrPortFrom(addresses[i%len(addresses)], podmsg.ListenerPort).String(), probeTime-delay)
			if err == nil {
				peer.Close()
			}
			outcomes <- err
		}()
	}
	var reached bool
	var failure error
	for range cap(outcomes) {
		err := <-outcomes
		reached = reached || err == nil
		if err != nil && !slices.ContainsFunc(denials, func(denial error) bool { return errors.Is(err, denial) }) {
			failure = fmt.Errorf("probing the pod's network: %w", err)
		}
	}
	return errors.Join(conn.Answer(reached, failure), failure)
}

// listen runs a listener pod: it notes who connects, and tells the host when asked.
func listen(conn *protocol.Conn) error {
	const silence, most = time.Minute, 1 << 16
	listener, err := net.Listen("tcp", ":"+strconv.Itoa(podmsg.ListenerPort))
	if err := errors.Join(conn.Answer(podmsg.Report{}, err), err); err != nil {
		return err
	}
	var mu sync.Mutex
	heard := map[netip.Addr]bool{}
	ended := make(chan error, 3)
	go func() {
		for {
			peer, err := listener.Accept()
			if err != nil {
				ended <- err
				return
			}
			mu.Lock()
			if len(heard) < most {
				heard[peer.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()] = true
			}
			mu.Unlock()
			peer.Close()
		}
	}()
	heartbeat := time.AfterFunc(silence, func() { ended <- errors.New("the host stopped sending heartbeats") })
	go func() {
		for addresses := []netip.Addr(nil); conn.Expect(protocol.KindRequest, &addresses) == nil; heartbeat.Reset(silence) {
			came := false
			mu.Lock()
			for _, address := range addresses {
				came = came || heard[address]
				delete(heard, address) // another pod will have it
			}
			mu.Unlock()
			_ = conn.Answer(came, nil) // if this fails, so does the next read
		}
		ended <- nil
	}()
	return <-ended
}
