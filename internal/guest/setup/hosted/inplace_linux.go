package hosted

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/egressmsg"
	"github.com/sable/sable/internal/protocol/setup"
)

// inPlace isolates as the process back end does, among the vendor's own folders.
func (m *machine) inPlace() error {
	r := &m.report
	r.Runtime = m.dir + "/sable"
	var errs [3]error
	r.Workspace, errs[0] = m.usualOr(protocol.Workspace, m.dir+"/workspace")
	r.Home, errs[1] = m.usualOr(protocol.Home, m.dir+"/home")
	errs[2] = m.provide(r.Runtime, true)
	if err := errors.Join(errs[:]...); err != nil {
		return errdefs.Unavailablef("cannot make the code's folders in the remote sandbox: %v; use another template", err)
	}
	r.Shared = slices.DeleteFunc([]string{"/tmp", "/dev/shm"}, func(dir string) bool { return unix.Access(dir, unix.W_OK) != nil })
	writable := append([]string{r.Workspace, r.Home}, r.Shared...)
	for _, c := range m.Copies {
		at := r.Place(string(c.Guest))
		if err := m.provide(at, c.Dir); err != nil {
			return errdefs.Invalidf("cannot put a copy at %s in a remote sandbox that allows no namespaces: %v; choose a new path beneath %s or /tmp", c.Guest, err, protocol.Workspace)
		}
		writable = append(writable, at)
	}
	for _, c := range m.Copies { // among the vendor's folders, the path may be taken or closed
		if at := string(c.Alias); c.Guest == protocol.Workspace && at != "" && os.MkdirAll(path.Dir(at), 0o755) == nil && os.Symlink(r.Workspace, at) == nil {
			r.Alias = c.Alias
		}
	}

	config := &setup.Landlock{Version: protocol.Version, ABI: setup.LandlockABI(), Cgroup: m.cgroup(), Disposable: true, Grants: []setup.Grant{
		{Path: "/", Code: setup.AccessRead},
		{Path: protocol.Text(r.Runtime), Guest: setup.AccessWrite},
		{Path: "/dev/pts", Guest: setup.AccessDevice, Optional: true}, // the stream's terminal may be there
	}}
	for _, dir := range writable {
		config.Grants = append(config.Grants, setup.Grant{Path: protocol.Text(dir), Code: setup.AccessWrite})
	}
	for _, device := range []protocol.Text{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"} {
		config.Grants = append(config.Grants, setup.Grant{Path: device, Code: setup.AccessDevice, Optional: true})
	}
	if m.root {
		config.UID, config.GID = m.uid, m.gid
	}
	r.Landlock, r.Neighbours, r.Resolver = config.ABI > 0, processesOf(m.uid), m.mayResolve()
	r.NoDaemon = noDaemon()
	return m.start("process", &syscall.SysProcAttr{Setsid: true}, config)
}

// usualOr provides the usual folder if it can, and else the spare one.
func (m *machine) usualOr(usual, spare string) (string, error) {
	if m.provide(usual, true) == nil {
		return usual, nil
	}
	return spare, m.provide(spare, true)
}

// provide makes a folder or file for the code's user, with its parents. It takes
// a folder that exists only if that is empty.
func (m *machine) provide(at string, dir bool) (err error) {
	if _, err := os.Stat(path.Dir(at)); errors.Is(err, fs.ErrNotExist) {
		if err := m.provide(path.Dir(at), true); err != nil {
			return err
		}
	}
	if dir {
		err = os.Mkdir(at, 0o755)
	} else {
		err = unix.Mknod(at, unix.S_IFREG|0o600, 0)
	}
	if entries, unread := os.ReadDir(at); dir && err != nil && unread == nil && len(entries) == 0 {
		err = unix.Access(at, unix.W_OK)
	}
	if err == nil && m.root {
		err = os.Chown(at, m.uid, m.gid)
	}
	return err
}

// processesOf lists those that count toward a user's RLIMIT_NPROC.
func processesOf(uid int) (pids []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			status, _ := os.ReadFile("/proc/" + entry.Name() + "/status")
			if strings.Contains(string(status), "\nUid:\t"+strconv.Itoa(uid)+"\t") {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

// noDaemon reports whether no socket is listening, and false if it cannot tell. The address 127.0.0.53 is left out, since
// what listens there is the relay of another Sable sandbox, which runs no command.
func noDaemon() bool {
	const relay, tcpListens, unixListens = "3500007F:", "0A", "00010000"
	for _, table := range []string{"tcp", "tcp6", "unix"} {
		sockets, err := os.ReadFile("/proc/net/" + table)
		if err != nil && (table != "tcp6" || !errors.Is(err, fs.ErrNotExist)) {
			return false
		}
		for line := range strings.Lines(string(sockets)) {
			if f := strings.Fields(line); len(f) > 3 && (f[3] == unixListens || f[3] == tcpListens && !strings.HasPrefix(f[1], relay)) {
				return false
			}
		}
	}
	return true
}

// mayResolve reports whether the guest can listen where resolv.conf sends the code.
func (m *machine) mayResolve() bool {
	conf, _ := os.ReadFile("/etc/resolv.conf")
	words := strings.Fields(string(conf))
	if i := slices.Index(words, "nameserver"); m.root || i < 0 || i+1 == len(words) || words[i+1] != egressmsg.ResolverIP {
		return false
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.ParseIP(egressmsg.ResolverIP), Port: 53})
	return err == nil && listener.Close() == nil
}
