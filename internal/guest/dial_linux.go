package guest

import (
	"io"
	"net"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wire"
)

// dial joins the stream to a port on the sandbox's loopback. An error means
// that nothing has been sent yet.
func dial(conn *wire.Conn, stream wire.HalfCloser, port int) error {
	tcp, err := net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port})
	if err != nil {
		if tcp, _ = net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv6loopback, Port: port}); tcp == nil {
			return fault.Invalidf("nothing accepts connections on port %d in the sandbox: %v; start the server first", port, err)
		}
	}
	defer tcp.Close()
	_ = conn.Answer(nil, nil)
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		if _, err := io.Copy(tcp, stream); err != nil {
			_ = stream.SetWriteDeadline(time.Unix(1, 0))
		}
		_ = tcp.CloseWrite()
	}()
	_, _ = io.Copy(stream, tcp)
	_ = stream.CloseWrite()
	<-sent
	return nil
}
