package pod

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"time"
)

// The containers of a pod share its abstract sockets, under gVisor and Kata too.
// Each door admits one peer, and is gone before any code runs.
const guestDoor, holdDoor = "@sable-guest", "@sable-hold"

func acceptOne(door string) (*os.File, error) {
	runtime.GOMAXPROCS(2) // the node may have hundreds
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: door})
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	_ = listener.SetDeadline(time.Now().Add(Patience * time.Second))
	conn, err := listener.AcceptUnix()
	if err != nil {
		return nil, fmt.Errorf("the host did not come: %w", err)
	}
	defer conn.Close()
	return conn.File()
}

// knock waits for a door, since a container counts as running before its program does.
func knock(door string) (*net.UnixConn, error) {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: door})
		if err == nil || time.Since(start) > Patience*time.Second {
			return conn, err
		}
	}
}

func hold() error {
	socket, err := acceptOne(holdDoor)
	if err != nil {
		return err
	}
	_, _ = io.Copy(io.Discard, socket) // any end will do
	time.Sleep(time.Second)            // for the runtime to tell the host how Carry ended
	return nil
}

// carry succeeds when the guest has hung up.
func carry() error {
	runtime.GOMAXPROCS(2)
	held, err := knock(holdDoor)
	if err != nil {
		return err
	}
	defer held.Close()
	guest, err := knock(guestDoor)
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
