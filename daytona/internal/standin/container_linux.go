package standin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/cgroup"
	"github.com/sable/sable/internal/base/cleanup"
)

// The size of every sandbox.
const (
	cpus      = 2
	gibibytes = 2
)

// container is the outside of a sandbox.
type container struct {
	id, snapshot string
	started      chan struct{} // closed once the rest is final

	record *cleanup.Record
	group  *cgroup.Group
	cmd    *exec.Cmd
	alive  io.Closer // the daemon ends when this does
	daemon http.Handler

	removal sync.Once
}

// start runs this program again, which must call Main, as the first process of new namespaces.
func (c *container) start() error {
	defer close(c.started)
	dir := "/var/tmp/" + cleanup.Prefix + c.id
	c.record = cleanup.Begin(c.id)
	if err := errors.Join(c.record.AddFolder(dir), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: dir + "/daemon"})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return err
	}
	defer socket.Close()
	c.daemon = proxyTo(dir + "/daemon")

	c.group, err = cgroup.New(cgroup.Request{ID: c.id, Cleanup: c.record, Ceiling: cgroup.Limits{Memory: gibibytes << 30, Pids: 2048, CPUs: cpus}})
	if err != nil {
		return err
	}
	c.cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{daemonName, c.snapshot, dir + "/root"}, Env: []string{}, Stderr: os.Stderr, ExtraFiles: []*os.File{socket},
		SysProcAttr: &syscall.SysProcAttr{
			Setsid: true, Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWPID | unix.CLONE_NEWNET | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS,
		},
	}
	if c.group.Memory { // or else those that it made would be beside this process's
		c.cmd.Args = append(c.cmd.Args, withCgroups)
	}
	if c.alive, err = c.cmd.StdinPipe(); err != nil {
		return err
	}
	said, err := c.cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := c.group.Start(context.Background(), c.cmd); err != nil {
		return err
	}
	if words, _ := io.ReadAll(said); string(words) != ready {
		return fmt.Errorf("the container did not start: %s", words)
	}
	return nil
}

func proxyTo(socket string) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "daemon" },
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}},
		ErrorLog: log.New(io.Discard, "", 0),
	}
}

func (c *container) remove() (err error) {
	<-c.started
	c.removal.Do(func() {
		if c.cmd != nil && c.cmd.Process != nil {
			_ = c.cmd.Process.Kill() // and with it all in its namespace
			_ = c.cmd.Wait()
		}
		err = c.record.Release()
		if c.group != nil {
			err = errors.Join(err, c.group.Leave())
		}
	})
	return err
}
