package namespaces

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

const kvmDevice = "/dev/kvm"

// Monitor starts a VM's monitor and supervises it.
type Monitor struct {
	setup.Monitor

	opened []*os.File
	cmd    *exec.Cmd
	ended  chan struct{}
}

// Prepare makes the place in which the monitor is to run. It must run on the main thread.
func (m *Monitor) Prepare() (err error) {
	if m.Version != protocol.Version {
		return protocol.ErrVersion
	}
	unix.Umask(0o022)
	if m.Stream != 0 {
		m.opened = append(m.opened, os.NewFile(uintptr(m.Stream), "stream"))
	}
	if len(m.Image) > 0 {
		err = m.confine()
	} else {
		err = m.link()
	}
	if err == nil && m.Listen != nil {
		err = step("listening for the VM", m.listen())
	}
	return err
}

// start runs the monitor. It is not part of Prepare, since the host takes a failure there for a lack of namespaces and tries
// without them.
func (m *Monitor) start() (err error) {
	console := os.NewFile(uintptr(m.Console), "console")
	m.cmd = &exec.Cmd{Path: string(m.Args[0]), Env: []string{}, Stdout: console, Stderr: console, ExtraFiles: m.opened}
	for _, arg := range m.Args {
		m.cmd.Args = append(m.cmd.Args, string(arg))
	}
	m.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	if m.Owner != 0 && !m.Jailer {
		m.cmd.SysProcAttr.Credential = m.credential()
	}
	err = errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: m.MaxFileSize, Max: m.MaxFileSize}))
	if err == nil {
		err = m.cmd.Start()
	}
	if err != nil {
		return fmt.Errorf("cannot start the VM's monitor: %w", err)
	}
	for _, f := range append(m.opened, console) {
		f.Close()
	}
	m.ended = make(chan struct{})
	go func() {
		_ = m.cmd.Wait() // its console says why
		close(m.ended)
	}()
	return nil
}

func (m *Monitor) credential() *syscall.Credential {
	c := &syscall.Credential{Uid: uint32(m.Owner), Gid: uint32(m.Owner)}
	if st := new(unix.Stat_t); m.KVM && unix.Stat(kvmDevice, st) == nil && st.Gid != 0 {
		c.Groups = []uint32{st.Gid}
	}
	return c
}

// confine leaves the host's files behind, but for the host image and the monitor's own.
func (m *Monitor) confine() error {
	uid := protocol.UID
	if m.Owner != 0 {
		uid = 0
	}
	if err := begin(&m.Config, uid); err != nil {
		return err
	}
	// With no user namespace, the mounts are still shared with the host's.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return errdefs.Unavailablef("cannot make the mounts private: %w", err)
	}
	for _, file := range m.Files {
		file.Path = m.Dir + "/" + file.Path
		m.Mounts = append(m.Mounts, file)
	}
	attributes := setup.MountWritable
	if m.Owner != 0 { // the jailer makes devices there
		attributes = unix.MOUNT_ATTR_NOSUID
	}
	work, err := NewFS("tmpfs", attributes, "mode", "755", "size", "256m", "nr_inodes", "256")
	if err == nil && m.KVM && !m.Jailer {
		err = m.addKVM()
	}
	if err != nil {
		return err
	}
	m.Scratch.Source = &setup.Source{FD: work}
	t, err := newSystem(&m.Config, nil)
	for _, do := range []func() error{
		func() error { return t.attach(work, setup.MonitorRoot) },
		func() error { return t.lay(m.Mounts) },
		func() error { return t.seal() },
		func() error { return unix.Chdir(string(m.Dir)) },
	} {
		if err == nil {
			err = do()
		}
	}
	switch {
	case err != nil:
		return err
	case m.Owner == 0:
		return dropPrivileges()
	case m.KVM && !m.Jailer:
		if err := m.ownKVM(); err != nil {
			return step("making "+kvmDevice, err)
		}
	}
	return unix.Chown(".", m.Owner, m.Owner)
}

func (m *Monitor) addKVM() (err error) {
	source := &setup.Source{Path: kvmDevice}
	source.FD, err = openSource(source, setup.MountDevice)
	m.Mounts = append(m.Mounts, setup.Entry{Path: kvmDevice, Source: source})
	return err
}

// ownKVM covers the device with one that Owner may open.
func (m *Monitor) ownKVM() error {
	const node = setup.MonitorRoot + "/kvm"
	var st unix.Stat_t
	if err := unix.Stat(kvmDevice, &st); err != nil {
		return err
	}
	return errors.Join(unix.Mknod(node, unix.S_IFCHR|0o600, int(st.Rdev)), unix.Chown(node, m.Owner, 0), unix.Mount(node, kvmDevice, "", unix.MS_BIND, ""))
}

// link shows the files through descriptors, since Owner cannot reach them by name.
func (m *Monitor) link() error {
	if err := unix.Chdir(string(m.Dir)); err != nil {
		return err
	}
	for _, file := range m.Files {
		if path.Dir(string(file.Source.Path)) == string(m.Dir) {
			continue
		}
		f, err := os.Open(string(file.Source.Path))
		if err != nil {
			return err
		}
		if err := os.Symlink("/proc/self/fd/"+strconv.Itoa(3+len(m.opened)), string(file.Path)); err != nil {
			return err
		}
		m.opened = append(m.opened, f)
	}
	return nil
}

func (m *Monitor) listen() error {
	defer unix.Close(m.Listen.FD)
	if err := unix.Bind(m.Listen.FD, &unix.SockaddrUnix{Name: m.Listen.Name}); err != nil {
		return err
	}
	if m.Owner != 0 {
		if err := unix.Chown(m.Listen.Name, m.Owner, m.Owner); err != nil {
			return err
		}
	}
	return unix.Listen(m.Listen.FD, 1)
}

// Supervise runs the monitor, and ends it when the stream does. It must run on the main thread.
func (m *Monitor) Supervise(stream io.Reader, conn *protocol.Conn) error {
	if err := m.start(); err != nil {
		return err
	}
	go func() {
		_, _ = io.Copy(io.Discard, stream)
		_ = m.cmd.Process.Kill() // it may have ended
	}()
	_ = conn.Answer(nil, m.dial()) // if this fails, the stream has ended
	<-m.ended
	if !m.cmd.ProcessState.Success() {
		return fmt.Errorf("the monitor ended with %s", m.cmd.ProcessState)
	}
	return nil
}

func (m *Monitor) dial() error {
	if m.Dial == nil {
		return nil
	}
	defer unix.Close(m.Dial.FD)
	for unix.Connect(m.Dial.FD, &unix.SockaddrUnix{Name: m.Dial.Name}) != nil {
		select {
		case <-m.ended:
			return errors.New("the monitor ended before it listened")
		case <-time.After(time.Millisecond):
		}
	}
	return nil
}
