package outpost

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

	"github.com/sable/sable/internal/confine"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/relay/link"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// inPlace builds the process back end's wall, among the vendor's own folders.
func (s *site) inPlace() error {
	r := &s.report
	r.Runtime = s.dir + "/sable"
	var errs [3]error
	r.Workspace, errs[0] = s.usualOr(wall.Workspace, s.dir+"/workspace")
	r.Home, errs[1] = s.usualOr(wall.Home, s.dir+"/home")
	errs[2] = s.provide(r.Runtime, true)
	if err := errors.Join(errs[:]...); err != nil {
		return fault.Unavailablef("cannot make the code's folders in the remote sandbox: %v; use another template", err)
	}
	r.Shared = slices.DeleteFunc([]string{"/tmp", "/dev/shm"}, func(dir string) bool { return unix.Access(dir, unix.W_OK) != nil })
	writable := append([]string{r.Workspace, r.Home}, r.Shared...)
	for _, c := range s.Copies {
		at := r.Place(string(c.Guest))
		if err := s.provide(at, c.Dir); err != nil {
			return fault.Invalidf("cannot put a copy at %s in a remote sandbox that allows no namespaces: %v; choose a new path beneath %s or /tmp", c.Guest, err, wall.Workspace)
		}
		writable = append(writable, at)
	}

	config := &confine.Config{Version: wire.Version, ABI: confine.ABI(), Cgroup: s.cgroup(), Disposable: true, Grants: []confine.Grant{
		{Path: "/", Code: confine.Read},
		{Path: wire.Text(r.Runtime), Guest: confine.Write},
		{Path: "/dev/pts", Guest: confine.Device, Optional: true}, // the stream's terminal may be there
	}}
	for _, dir := range writable {
		config.Grants = append(config.Grants, confine.Grant{Path: wire.Text(dir), Code: confine.Write})
	}
	for _, device := range []wire.Text{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty", "/dev/ptmx"} {
		config.Grants = append(config.Grants, confine.Grant{Path: device, Code: confine.Device, Optional: true})
	}
	if s.root {
		config.UID, config.GID = s.uid, s.gid
	}
	r.Landlock, r.Neighbours, r.Resolver = config.ABI > 0, processesOf(s.uid), s.mayResolve()
	r.NoDaemon = noDaemon()
	return s.start("process", &syscall.SysProcAttr{Setsid: true}, config)
}

// usualOr provides the usual folder if it can, and else the spare one.
func (s *site) usualOr(usual, spare string) (string, error) {
	if s.provide(usual, true) == nil {
		return usual, nil
	}
	return spare, s.provide(spare, true)
}

// provide makes a folder or file for the code's user, with its parents. It takes
// a folder that exists only if that is empty.
func (s *site) provide(at string, dir bool) (err error) {
	if _, err := os.Stat(path.Dir(at)); errors.Is(err, fs.ErrNotExist) {
		if err := s.provide(path.Dir(at), true); err != nil {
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
	if err == nil && s.root {
		err = os.Chown(at, s.uid, s.gid)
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

// noDaemon is false if it cannot tell. The relay's address, 127.0.0.53, is left
// out: a server of Sable's has its own there, and that runs no command.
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
func (s *site) mayResolve() bool {
	conf, _ := os.ReadFile("/etc/resolv.conf")
	words := strings.Fields(string(conf))
	if i := slices.Index(words, "nameserver"); s.root || i < 0 || i+1 == len(words) || words[i+1] != link.ResolverIP {
		return false
	}
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.ParseIP(link.ResolverIP), Port: 53})
	return err == nil && listener.Close() == nil
}
