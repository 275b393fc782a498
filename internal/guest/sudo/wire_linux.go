package sudo

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// A connection goes:
//
//  1. sudo sends one byte with its credentials, and the agent answers once the monitor has the connection;
//  2. sudo sends a request and then its descriptors, and the monitor answers once the command runs;
//  3. sudo sends signals as KindData, and the monitor sends each wait status as KindExit.

const (
	// Name is the program's.
	Name = "sudo"
	// AddressFile is the file in protocol.Runtime that names the agent's socket.
	AddressFile = "sudo.address"
	// MonitorOption is the one argument of the monitor, whose standard input is the connection.
	MonitorOption = "--sable-monitor"
	// Threads is the room that a monitor and its command need under the limit on processes.
	Threads = 6
)

// request is what the monitor is to run. The descriptors that follow it are the
// standard three, the working directory and, if the command gets one, its terminal.
type request struct {
	Program   protocol.Text
	Argv, Env []protocol.Text
	UID       uint32
	Groups    []uint32 // its own comes first
	Umask     int
	Dir       protocol.Text // from the working directory
	AnyDir    bool          // Dir may be missing
	Detached  bool          // it outlives sudo
}

const (
	fdDir = 3 + iota
	fdTerminal
)

// connect returns a connection to a new monitor.
func connect() (*os.File, error) {
	address, err := os.ReadFile(protocol.Runtime + "/" + AddressFile)
	if err != nil {
		return nil, errors.New("this program works only in a sandbox whose root is writable")
	}
	// A busy agent turns callers away, and hangs up on one that is slow to speak.
	const tries, pause = 100, 50 * time.Millisecond
	for try := 1; ; try++ {
		socket, err := greet(string(address))
		if _, refused := errors.AsType[*protocol.Failure](err); err == nil || refused {
			return socket, err
		}
		if try == tries {
			return nil, fmt.Errorf("cannot reach the sandbox's guest: %w; run fewer of these at once", err)
		}
		time.Sleep(pause)
	}
}

// greet must run on the main thread, since gVisor names the thread that sends.
func greet(address string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	if err = unix.Connect(fd, &unix.SockaddrUnix{Name: address}); err == nil {
		self := &unix.Ucred{Pid: int32(os.Getpid()), Uid: uint32(os.Getuid()), Gid: uint32(os.Getgid())}
		err = unix.Sendmsg(fd, []byte{0}, unix.UnixCredentials(self), nil, unix.MSG_NOSIGNAL)
	}
	_ = unix.SetNonblock(fd, true) // so that waiting takes no thread
	socket := os.NewFile(uintptr(fd), Name)
	if err == nil {
		err = frames(socket).Expect(protocol.KindOK, nil)
	}
	if err != nil {
		socket.Close()
		return nil, err
	}
	return socket, nil
}

func frames(socket io.ReadWriter) *protocol.Conn {
	return protocol.NewConn(socket, protocol.MaxHostFrame)
}
