package doctor

import (
	"net"
	"os"
	"strconv"
	"time"

	"github.com/sable/sable/internal/host/probe"
)

// folder makes a folder that lasts until the running probe returns. Its modes are open, so that
// only the isolation stands in a probe's way.
func (p *prober) folder() string {
	dir := must(probe.TempDir())
	p.atEnd(func() { os.RemoveAll(dir) })
	abortOn(os.Chmod(dir, 0o777))
	return dir
}

// listen starts a listener on loopback that answers anything with the secret, as an
// HTTP server would. It returns the port.
func (p *prober) listen() string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	p.atEnd(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go answer(conn, p.secret)
		}
	}()
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

func answer(conn net.Conn, secret string) {
	defer conn.Close()
	// Closing with input unread would reset the connection, and could lose the secret.
	_ = conn.SetDeadline(time.Now().Add(probeTimeout))
	_, _ = conn.Read(make([]byte, 16<<10))
	_, _ = conn.Write([]byte("HTTP/1.0 200 OK\r\n\r\n" + secret))
}
