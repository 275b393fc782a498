package portproxy

import (
	"errors"
	"net"
	"sync"
	"syscall"
)

// Listen is net.Listen for the TCP address of a proxy. Given one of the two addresses of localhost, it takes that port
// on the other too: a browser tries both, and would hand a token to whoever listened on the one that was left.
func Listen(address string) (net.Listener, error) {
	for tries := 0; ; tries++ {
		first, err := net.Listen("tcp", address)
		if err != nil {
			return nil, err
		}
		host, port, _ := net.SplitHostPort(first.Addr().String())
		other := map[string]string{"127.0.0.1": "::1", "::1": "127.0.0.1"}[host]
		if other == "" {
			return first, nil
		}
		second, err := net.Listen("tcp", net.JoinHostPort(other, port))
		if err == nil {
			return join(first, second), nil
		}
		if !errors.Is(err, syscall.EADDRINUSE) { // the machine lacks that address, so nobody else has it either
			return first, nil
		}
		first.Close()
		if _, asked, _ := net.SplitHostPort(address); asked != "0" || tries == 10 {
			return nil, err
		}
	}
}

// joined accepts from two listeners, and has the address of the first.
type joined struct {
	net.Listener
	second   net.Listener
	accepted chan accepted
	closed   chan struct{}
	once     sync.Once
}

type accepted struct {
	conn net.Conn
	err  error
}

func join(first, second net.Listener) *joined {
	j := &joined{Listener: first, second: second, accepted: make(chan accepted), closed: make(chan struct{})}
	go j.forward(first)
	go j.forward(second)
	return j
}

func (j *joined) forward(from net.Listener) {
	for {
		conn, err := from.Accept()
		select {
		case j.accepted <- accepted{conn, err}:
		case <-j.closed:
			if err == nil {
				conn.Close()
			}
			return
		}
	}
}

func (j *joined) Accept() (net.Conn, error) {
	select {
	case a := <-j.accepted:
		return a.conn, a.err
	case <-j.closed:
		return nil, net.ErrClosed
	}
}

func (j *joined) Close() error {
	j.once.Do(func() { close(j.closed) })
	return errors.Join(j.Listener.Close(), j.second.Close())
}
