package agent

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/sudo"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/fdpass"
)

const (
	// maxGreeting bounds the connections that the guest holds. Any more wait in the kernel, up to sudoBacklog.
	maxGreeting, sudoBacklog = 16, 128
	// greetingTimeout is how long one may stay silent. sudo then tries again.
	greetingTimeout = 2 * time.Second
	// sudoPace is the least time between two connections.
	sudoPace = time.Millisecond
)

// broker starts a monitor for each sudo, as package sudo describes.
type broker struct {
	g       *guest
	program string
	turn    sync.Mutex // held from the count of processes to the fork
}

// addSudo gives a writable root its sudo. A step of a build has it only in place of the image's own, which cannot work.
func (g *guest) addSudo() error {
	root := g.config.Root
	if root == nil {
		return nil
	}
	search := []string{"PATH=" + string(g.config.Path) + ":" + protocol.UsualPath}
	if own, _ := lookPath(sudo.Name, search, unix.AT_FDCWD); own == "" && root.Exact {
		return nil
	}
	b := &broker{g: g, program: path.Join(g.config.Runtime, sudo.Name)}
	// The name cannot be guessed or taken, even where the network is shared.
	address := fmt.Sprintf("@sable-sudo-%016x", rand.Uint64())
	listener, err := listenAt(address)
	if err == nil {
		err = g.runtime.edit(func() error { return b.install(address) })
	}
	if err != nil {
		return fmt.Errorf("adding sudo to the sandbox: %w", err)
	}
	go b.serve(listener)

	// A login shell sets a PATH of its own, on which this comes before the place where a package puts its sudo.
	g.link(b.program, "/usr/local/bin/sudo", false)
	if !root.Exact {
		g.link(b.program, "/usr/bin/sudo", false)
		first, _ := lookPath(sudo.Name, search, unix.AT_FDCWD)
		if info, err := os.Stat(first); err == nil && info.Mode()&os.ModeSetuid != 0 {
			g.link(b.program, first, true)
		}
	}
	return nil
}

func listenAt(address string) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return pollable(fd), errors.Join(unix.Bind(fd, &unix.SockaddrUnix{Name: address}), unix.Listen(fd, sudoBacklog))
}

// install fills the runtime folder. A back end may have mounted the program there, which spares the copy.
func (b *broker) install(address string) error {
	root := b.g.runtime.root
	const folder = protocol.FallbackFolder
	_, _ = root.Mkdir(folder, 0o755), root.Chmod(folder, 0o755) // it may be there, and the link fails if it is not
	err := errors.Join(root.Symlink(b.program, folder+"/"+sudo.Name), root.Chmod(folder, 0o555), root.WriteFile(sudo.AddressFile, []byte(address), 0o444))
	if _, missing := root.Lstat(sudo.Name); missing == nil || err != nil {
		return err
	}
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	if at, err := os.Readlink("/proc/self/exe"); err == nil && anyoneRuns(at, self) {
		return root.Symlink(at, sudo.Name)
	}
	copied, err := root.OpenFile(sudo.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if err != nil {
		return err
	}
	// In large pieces, since gVisor is slow at each call.
	_, err = io.CopyBuffer(struct{ io.Writer }{copied}, struct{ io.Reader }{self}, make([]byte, 1<<20))
	return errors.Join(err, copied.Close())
}

// anyoneRuns reports whether a path leads every user to program, on a read-only mount.
func anyoneRuns(at string, program *os.File) bool {
	want, _ := program.Stat() // nil is no file's
	var mount unix.Statfs_t
	if got, err := os.Stat(at); err != nil || !os.SameFile(got, want) || unix.Statfs(at, &mount) != nil || mount.Flags&unix.ST_RDONLY == 0 {
		return false
	}
	for ; len(at) > 1; at = path.Dir(at) {
		if info, err := os.Stat(at); err != nil || info.Mode()&0o111 != 0o111 {
			return false
		}
	}
	return true
}

// serve lasts as long as the guest.
func (b *broker) serve(listener *os.File) {
	raw, err := listener.SyscallConn()
	if err != nil {
		return
	}
	for held := make(chan struct{}, maxGreeting); ; time.Sleep(sudoPace) {
		var fd int
		if raw.Read(func(listener uintptr) bool {
			fd, _, err = unix.Accept4(int(listener), unix.SOCK_CLOEXEC)
			return !errors.Is(err, unix.EAGAIN)
		}) != nil {
			return
		}
		if err != nil {
			continue
		}
		held <- struct{}{}
		go func() {
			socket := pollable(fd)
			_ = socket.SetDeadline(time.Now().Add(greetingTimeout))
			if caller := callerOf(socket); caller > 0 {
				err := b.start(fd, caller)
				_ = socket.SetDeadline(time.Now().Add(greetingTimeout))
				_ = protocol.NewConn(socket, 0).Answer(nil, err) // if this fails, the caller has gone
			}
			socket.Close()
			<-held
		}()
	}
}

// callerOf returns the process that sent the first byte, or 0. The kernel vouches
// for that, whereas older releases of gVisor name the guest itself as every socket's peer.
func callerOf(socket *os.File) (pid int) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Read(func(fd uintptr) bool {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 1)
		defer func() { _ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_PASSCRED, 0) }()
		control := make([]byte, unix.CmsgSpace(unix.SizeofUcred)) // with no room for a descriptor
		n, length, _, _, err := unix.Recvmsg(int(fd), make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
		if err == nil {
			messages, _ := unix.ParseSocketControlMessage(control[:length])
			for i := range messages {
				if sender, err := unix.ParseUnixCredentials(&messages[i]); err == nil && n == 1 {
					pid = int(sender.Pid)
				}
				fds, _ := unix.ParseUnixRights(&messages[i]) // on gVisor they take the room, if it has no sender
				fdpass.Close(fds)
			}
		}
		return !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR)
	})
	return pid
}

// start returns once the monitor has been executed.
func (b *broker) start(socket, caller int) error {
	null, err := unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(null)
	dir, err := openDir("/")
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	call := &protocol.Call{Argv: protocol.Texts([]string{b.program, sudo.MonitorOption}), Env: []protocol.Text{"GOMAXPROCS=1"}}
	c := b.g.starter.newChild(dir, &protocol.Account{})
	c.files = []int{socket, null, null}
	if err := c.setCommand(call); err != nil {
		return err
	}
	var failures *os.File
	if failures, c.errors, err = pipeFrom(); err != nil {
		return err
	}
	defer failures.Close()
	p := &process{}
	err = b.fork(p, c, caller)
	unix.Close(c.errors)
	if errors.Is(err, unix.EAGAIN) {
		b.g.watchdog.refusedFork(tagOf(caller))
		return errors.New("cannot start: too many processes")
	} else if err != nil {
		return err
	}
	if err = awaitExec(call, failures); err == nil {
		p.offerToOOMKiller()
	}
	return err
}

// fork counts the processes itself, since a v1 cgroup takes in any number from outside.
func (b *broker) fork(p *process, c *child, caller int) (err error) {
	g := b.g
	if !g.ready.Load() { // no code has run
		return errNotTheCode
	}
	b.turn.Lock()
	defer g.freezer.awaitThaw()()
	// The guest's time is not under the code's limit, so it rests for as long as it has worked.
	defer func(begun time.Time) { time.AfterFunc(min(time.Since(begun), pollEvery), b.turn.Unlock) }(time.Now())
	if threadsOf(g.procs.list())+sudo.Threads > g.config.Pids {
		return unix.EAGAIN
	}
	if c.rlimits, err = g.starter.limits(p, c.ids); err != nil {
		return err
	}
	forked := make(chan error)
	g.onMain <- func() { forked <- g.procs.addFor(caller, p, c) }
	return <-forked
}
