package gate

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"runtime/debug"
	"slices"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/setup/namespaces"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
	"github.com/sable/sable/internal/protocol/setup"
)

const (
	maxTransfer = namespaces.MaxTransfer
	// spin is how long the gate looks for the next request before it sleeps. Waking it costs more than most requests do.
	spin = 60 * time.Microsecond
	// retryAfter is the pause before a request that errLater has put off is tried again.
	retryAfter = 10 * time.Millisecond
)

// The requests that the loop treats specially.
const (
	opLookup    = 1
	opFsync     = 20
	opFsyncDir  = 30
	opInterrupt = 36
)

// errLater puts a request off. No file system returns it.
const errLater = unix.EINPROGRESS

// mount returns a detached mount of the folder, which answers once serve runs. With GuestMounts
// that only proves that one can be made, and a socket for awaitDevice takes its place.
func (f *folder) mount() (mount int, err error) {
	kind := f.nodes[fuse.FUSE_ROOT_ID].stat.mode & unix.S_IFMT
	if mount, f.device, err = namespaces.NewFUSE(kind, setup.MountAttributes(f.Writable), f.g.Root); err != nil || !f.g.GuestMounts {
		return mount, err
	}
	unix.Close(mount)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	f.deviceSocket = pair[0]
	return pair[1], err
}

// awaitDevice gives the guest's device the number of the folder's own, which notices may be using.
func (f *folder) awaitDevice() error {
	socket := os.NewFile(uintptr(f.deviceSocket), "device")
	defer socket.Close()
	_, fds, err := fdpass.Receive(socket)
	defer fdpass.Close(fds)
	if err != nil || len(fds) != 1 {
		return cmp.Or(err, protocol.ErrProtocol)
	}
	return unix.Dup3(fds[0], f.device, unix.O_CLOEXEC)
}

// serve answers the kernel until the file system is gone. The library parses and replies, and this loop decides when.
func (f *folder) serve() {
	if f.g.GuestMounts && f.awaitDevice() != nil {
		return // the sandbox did not start
	}
	server := fuse.NewProtocolServer(f, &fuse.MountOptions{
		MaxWrite: maxTransfer, MaxBackground: 16, EnableSymlinkCaching: true, IgnoreSecurityLabels: true,
		ExtraCapabilities: fuse.CAP_NO_OPENDIR_SUPPORT | fuse.CAP_HANDLE_KILLPRIV_V2, DisabledCapabilities: fuse.CAP_PASSTHROUGH,
		Logger: log.New(io.Discard, "", 0), PanicHandler: f.g.crash,
	})
	in, out := make([]byte, maxTransfer+4096), make([]byte, maxTransfer+4096)
	for {
		n, err := f.receive(in)
		if err != nil {
			return
		}
		switch request := in[:n]; headerOf(request).Opcode {
		case opInterrupt: // no request waits for long, so the kernel need not send another
			f.refuse(request, unix.ENOSYS)
		case opFsync, opFsyncDir:
			go f.answer(server, slices.Clone(request), make([]byte, 64))
		default:
			if !f.answer(server, request, out) {
				go f.retry(server, slices.Clone(request))
			}
		}
	}
}

func headerOf(request []byte) *fuse.InHeader { return (*fuse.InHeader)(unsafe.Pointer(&request[0])) }

// receive waits for a request. On a busy machine the code cannot run while the gate spins, so each spin in vain makes the next one rarer.
func (f *folder) receive(buffer []byte) (int, error) {
	const rarest = 256
	since, spins := time.Now(), f.sleeps == 0
	f.sleeps = max(f.sleeps-1, 0)
	for slept := false; ; {
		n, err := unix.Read(f.device, buffer)
		switch {
		case !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) && !errors.Is(err, unix.ENOENT):
			if spins && !slept {
				f.patience /= 2
			}
			return n, err
		case spins && !slept && time.Since(since) < spin:
		default:
			if spins && !slept {
				f.sleeps, f.patience = f.patience, min(2*f.patience+1, rarest)
			}
			slept = true
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(f.device), Events: unix.POLLIN}}, -1) // the read reports any fault
		}
	}
}

// answer reports false if the request was put off.
func (f *folder) answer(server *fuse.ProtocolServer, request, out []byte) bool {
	n, status := server.HandleRequest([][]byte{request}, [][]byte{out})
	switch {
	case !status.Ok():
		f.refuse(request, unix.Errno(status))
	case n == 0:
	case (*fuse.OutHeader)(unsafe.Pointer(&out[0])).Status == -int32(errLater):
		return false
	default:
		_, _ = unix.Write(f.device, out[:n]) // fails only if the file system is gone
	}
	return true
}

// retry goes on with a request that was put off. The code has a thread waiting in each, which bounds their number.
func (f *folder) retry(server *fuse.ProtocolServer, request []byte) {
	const patience = 5 * time.Second
	out := make([]byte, 512)
	for start := time.Now(); time.Since(start) < patience; {
		time.Sleep(retryAfter)
		if f.answer(server, request, out) {
			return
		}
	}
	if headerOf(request).Opcode == opLookup {
		f.refuse(request, unix.EBUSY)
	} else {
		f.refuse(request, unix.EIO)
	}
}

func (f *folder) refuse(request []byte, errno unix.Errno) {
	_ = f.send(-int32(errno), headerOf(request).Unique, nil) // fails only if the file system is gone
}

// send writes a reply or, with no request to answer, a notice.
func (f *folder) send(status int32, request uint64, body []byte) error {
	header := fuse.OutHeader{Status: status, Unique: request}
	header.Length = uint32(binary.Size(header) + len(body))
	message, _ := binary.Append(nil, binary.NativeEndian, header) // its size is fixed
	_, err := unix.Write(f.device, append(message, body...))
	return err
}

// crash ends the gate, and with it the sandbox, after a fault in a request. Until then every request fails.
func (g *gate) crash(cause any) fuse.Status {
	fmt.Fprintf(os.Stderr, "%s\npanic: %v\n", debug.Stack(), cause)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.ended = true
	go func() {
		g.notices.stop()
		os.Exit(2)
	}()
	return fuse.EIO
}
