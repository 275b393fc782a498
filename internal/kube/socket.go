package kube

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"

	"github.com/sable/sable/internal/inert"
)

// protocol is passed through to the container runtime as it is. Each of its
// WebSocket messages starts with the number of a channel.
const protocol = "v4.channel.k8s.io"

const (
	channelStdin = iota
	channelStdout
	channelStderr
	channelStatus
)

// The parts of a WebSocket frame's header (RFC 6455).
const (
	opContinue, opBinary, opClose, opPing, opPong = 0, 2, 8, 9, 10
	finalBit, maskBit                             = 0x80, 0x80
	length16, length64                            = 126, 127
)

// ErrCut means that a socket ended with no word from the container runtime.
var ErrCut = errors.New("the connection through the API server and the kubelet was cut")

// Socket is a process's standard input and output. Read gives io.EOF only after
// the process has succeeded. One goroutine may read while others write.
type Socket struct {
	conn io.ReadWriteCloser

	in      *bufio.Reader
	channel int   // of the message being read, or -1 before its first byte
	left    int64 // of the frame being read
	stderr  []byte
	status  []byte

	writing sync.Mutex
}

// Exec starts a command in a container. ctx bounds only the start.
func (c *Client) Exec(ctx context.Context, pod, container string, command ...string) (*Socket, error) {
	return c.open(ctx, pod+"/exec", url.Values{"container": {container}, "command": command})
}

// Attach joins a container's own process. ctx bounds only the start.
func (c *Client) Attach(ctx context.Context, pod, container string) (*Socket, error) {
	return c.open(ctx, pod+"/attach", url.Values{"container": {container}})
}

func (c *Client) open(ctx context.Context, path string, query url.Values) (*Socket, error) {
	for _, stream := range []string{"stdin", "stdout", "stderr"} {
		query.Set(stream, "true")
	}
	response, err := c.send(ctx, http.MethodGet, c.path("pods/"+path+"?"+query.Encode()), http.Header{
		"Connection": {"Upgrade"}, "Upgrade": {"websocket"}, "Sec-Websocket-Version": {"13"}, "Sec-Websocket-Protocol": {protocol},
		"Sec-Websocket-Key": {base64.StdEncoding.EncodeToString([]byte(rand.Text()[:16]))},
	}, nil)
	if err != nil {
		return nil, err
	}
	conn, upgraded := response.Body.(io.ReadWriteCloser)
	if !upgraded || response.Header.Get("Sec-Websocket-Protocol") != protocol {
		response.Body.Close()
		return nil, errors.New("something on the way to the API server does not pass WebSockets")
	}
	return &Socket{conn: conn, in: bufio.NewReaderSize(conn, 64<<10)}, nil
}

// Close cuts the connection, which ends the process's input.
func (s *Socket) Close() error { return s.conn.Close() }

func (s *Socket) Write(p []byte) (int, error) {
	if err := s.send(opBinary, []byte{channelStdin}, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *Socket) send(op byte, head, rest []byte) error {
	size := len(head) + len(rest)
	frame := append(make([]byte, 0, 14+size), finalBit|op)
	switch {
	case size < length16:
		frame = append(frame, maskBit|byte(size))
	case size < 1<<16:
		frame = binary.BigEndian.AppendUint16(append(frame, maskBit|length16), uint16(size))
	default:
		frame = binary.BigEndian.AppendUint64(append(frame, maskBit|length64), uint64(size))
	}
	var mask [256]byte
	_, _ = rand.Read(mask[:4]) // never fails
	for n := 4; n < len(mask); n *= 2 {
		copy(mask[n:], mask[:n])
	}
	frame = append(append(append(frame, mask[:4]...), head...), rest...)
	for body := frame[len(frame)-size:]; len(body) > 0; {
		body = body[subtle.XORBytes(body, body, mask[:]):]
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	_, err := s.conn.Write(frame)
	return err
}

func (s *Socket) Read(p []byte) (int, error) {
	for len(p) > 0 {
		var err error
		switch {
		case s.left == 0:
			err = s.nextFrame()
		case s.channel < 0:
			var channel byte
			channel, err = s.in.ReadByte()
			s.channel, s.left = int(channel), s.left-1
		default:
			var n int
			n, err = s.in.Read(p[:min(int64(len(p)), s.left)])
			if s.left -= int64(n); s.channel == channelStdout && n > 0 {
				return n, nil
			}
			s.keep(p[:n])
			if s.channel == channelStatus && json.Valid(s.status) {
				err = io.EOF
			}
		}
		if err != nil {
			return 0, s.outcome()
		}
	}
	return 0, nil
}

func (s *Socket) keep(p []byte) {
	const most = 8 << 10
	if kept := map[int]*[]byte{channelStderr: &s.stderr, channelStatus: &s.status}[s.channel]; kept != nil {
		*kept = append(*kept, p[:min(len(p), most-len(*kept))]...)
	}
}

// nextFrame reads a header, and deals with a control frame whole.
func (s *Socket) nextFrame() error {
	var head [10]byte
	if _, err := io.ReadFull(s.in, head[:2]); err != nil {
		return err
	}
	op, size := head[0]&0x0f, int64(head[1])
	var err error
	switch size {
	case length16:
		_, err = io.ReadFull(s.in, head[8:])
		size = int64(binary.BigEndian.Uint64(head[2:]))
	case length64:
		_, err = io.ReadFull(s.in, head[2:])
		size = int64(binary.BigEndian.Uint64(head[2:]))
	}
	switch {
	case err != nil:
		return err
	case head[1]&maskBit != 0 || size < 0 || op >= opClose && size >= length16 || op == opClose:
		return io.EOF
	case op > opClose:
		payload := make([]byte, size)
		if _, err = io.ReadFull(s.in, payload); err == nil && op == opPing {
			err = s.send(opPong, nil, payload)
		}
		return err
	case op != opContinue:
		s.channel = -1
	}
	s.left = size
	return nil
}

func (s *Socket) outcome() error {
	var status struct{ Status, Message string }
	switch {
	case json.Unmarshal(s.status, &status) != nil:
		return ErrCut
	case status.Status == "Success":
		return io.EOF
	}
	return fmt.Errorf("%s: %s", inert.Line(status.Message, 300), inert.LastLine(string(s.stderr), 300))
}
