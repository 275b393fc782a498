package agent

import (
	"io"
	"net"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
)

// dial joins the stream to a port on the sandbox's loopback. An error means
// that nothing has been sent yet.
func dial(conn *protocol.Conn, stream protocol.HalfCloser, port int) error {
	tcp, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		tcp, _ = net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv6loopback, Port: port})
		if tcp == nil {
			return errdefs.Invalidf("nothing accepts connections on port %d in the sandbox: %v; start the server first", port, err)
		}
	}
	defer tcp.Close()
	_ = conn.Answer(nil, nil)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		// A write fails once the server has closed. What it sent before that must still reach the host.
		if _, err := io.Copy(tcp, stream); err != nil {
			_ = stream.SetWriteDeadline(time.Now().Add(time.Minute))
		}
		_ = tcp.CloseWrite()
	}()
	_, _ = io.Copy(stream, tcp)
	_ = stream.CloseWrite()
	<-sent
	return nil
}
