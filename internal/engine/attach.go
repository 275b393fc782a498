package engine

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
)

// Attach returns a container's standard input and output as one stream, and
// writes its standard error to stderr as the stream is read. ctx bounds only
// the attaching.
func (c *Client) Attach(ctx context.Context, id string, stderr io.Writer) (io.ReadWriteCloser, error) {
	request, err := c.request(ctx, http.MethodPost, "/containers/"+id+"/attach?stream=1&stdin=1&stdout=1&stderr=1",
		http.Header{"Connection": {"Upgrade"}, "Upgrade": {"tcp"}}, nil)
	if err != nil {
		return nil, err
	}
	conn, err := c.dial(ctx)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), c.explain(err))
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	in := bufio.NewReaderSize(conn, 64<<10)
	var response *http.Response
	if err = request.Write(conn); err == nil {
		response, err = http.ReadResponse(in, request)
	}
	switch {
	case err != nil:
		err = c.explain(err)
	case response.StatusCode != http.StatusSwitchingProtocols && response.StatusCode != http.StatusOK:
		err = refused(response)
	}
	if !stop() || err != nil {
		conn.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	return &attached{Conn: conn, in: in, stderr: stderr}, nil
}

// attached takes apart the daemon's frames: a stream's number, three zeros, a
// big-endian length and the bytes.
type attached struct {
	net.Conn
	in     *bufio.Reader
	stderr io.Writer
	left   int64 // of a frame of standard output
}

func (a *attached) Read(p []byte) (int, error) {
	const stdout = 1
	for a.left == 0 {
		var header [8]byte
		if _, err := io.ReadFull(a.in, header[:]); err != nil {
			return 0, err
		}
		if size := int64(binary.BigEndian.Uint32(header[4:])); header[0] == stdout {
			a.left = size
		} else if _, err := io.CopyN(a.stderr, a.in, size); err != nil {
			return 0, err
		}
	}
	n, err := a.in.Read(p[:min(int64(len(p)), a.left)])
	a.left -= int64(n)
	return n, err
}
