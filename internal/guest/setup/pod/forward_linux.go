package pod

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"time"

	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// The containers of a pod share its abstract sockets, under gVisor and Kata too.
// Each of these accepts one connection, and is gone before any code runs.
const guestSocket, holdSocket = "@sable-guest", "@sable-hold"

func acceptOne(address string) (*os.File, error) {
	runtime.GOMAXPROCS(2) // the node may have hundreds
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: address})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	_ = listener.SetDeadline(time.Now().Add(podmsg.HostTimeoutSeconds * time.Second))
	conn, err := listener.AcceptUnix()
	if err != nil {
		return nil, fmt.Errorf("the host did not connect: %w", err)
	}
	defer conn.Close()
	return conn.File()
}

// dial retries until the socket exists, since a container counts as running before its program does.
func dial(address string) (conn *net.UnixConn, err error) {
	err = retry.Policy{First: 10 * time.Millisecond, For: podmsg.HostTimeoutSeconds * time.Second}.Do(context.Background(), func() error {
		conn, err = net.DialUnix("unix", nil, &net.UnixAddr{Name: address})
		return err
	})
	return conn, err
}

// hold keeps the stream's container running for as long as forward runs in it.
func hold() error {
	socket, err := acceptOne(holdSocket)
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, socket) // any end will do
	time.Sleep(time.Second)            // for the runtime to tell the host how Forward ended
	return nil
}

// forward copies between its standard streams and the guest. It succeeds when the guest has hung up.
func forward() error {
	runtime.GOMAXPROCS(2)
	held, err := dial(holdSocket)
	if err != nil {
		return err
	}
	defer held.Close()
	guest, err := dial(guestSocket)
	if err == nil {
		err = binary.Write(guest, binary.BigEndian, ids{uint32(os.Getuid()), uint32(os.Getgid())})
	}
	if err != nil {
		return err
	}
	go func() {
		defer guest.CloseWrite() //nolint:errcheck // the guest may have gone
		in, buf := bufio.NewReaderSize(os.Stdin, 64<<10), make([]byte, 64<<10)
		for {
			var size uint32
			if binary.Read(in, binary.BigEndian, &size) != nil || size == 0 {
				return
			}
			if _, err := io.CopyBuffer(struct{ io.Writer }{guest}, io.LimitReader(in, int64(size)), buf); err != nil {
				return
			}
		}
	}()
	_, err = io.CopyBuffer(struct{ io.Writer }{os.Stdout}, struct{ io.Reader }{guest}, make([]byte, 64<<10))
	if _, reset := errors.AsType[*net.OpError](err); reset { // it left some input unread
		return nil
	}
	return err
}
