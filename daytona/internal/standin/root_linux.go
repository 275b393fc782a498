package standin

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/guest/seccomp"
	"github.com/sable/sable/internal/host/image/hostfs"
)

// The snapshots. Each has this machine's /usr.
const (
	Usual        = "usual"        // as Daytona's default: a user with sudo, in a privileged container
	Root         = "root"         // root, in a privileged container
	Unprivileged = "unprivileged" // a user who has no sudo, and so no cgroups
	Locked       = "locked"       // root, with neither namespaces nor cgroups
	Least        = "least"        // a user with no sudo, no namespaces, no cgroups and no Landlock
	Zsh          = "zsh"          // as Unprivileged, with the shell that Daytona prefers and no settings for it
	Bare         = "bare"         // no program can be run from its /tmp
)

type snapshot struct{ root, sudo, locked, noLandlock, noExec, zsh bool }

var snapshots = map[string]snapshot{
	Usual: {sudo: true}, Root: {root: true}, Unprivileged: {}, Locked: {root: true, locked: true}, Least: {locked: true, noLandlock: true},
	Zsh: {zsh: true}, Bare: {noExec: true},
}

const user = "daytona"

// uid is each container's own, as if it had a user namespace, so that they do not share a count of processes.
var uid = 0x7200_0000 + rand.N(0x0100_0000)

func (s snapshot) etc() map[string]string {
	files := map[string]string{
		"passwd":        fmt.Sprintf("root:x:0:0::/root:/bin/bash\n%s:x:%d:%[2]d::/home/%[1]s:/bin/bash\n", user, uid),
		"group":         fmt.Sprintf("root:x:0:\n%s:x:%d:\n", user, uid),
		"hosts":         "127.0.0.1 localhost sandbox\n",
		"nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
		"profile":       "echo Welcome to the stand-in\n",
		"pam.d/sudo":    "auth required pam_permit.so\naccount required pam_permit.so\nsession required pam_permit.so\n",
	}
	if s.sudo { // with the settings that Debian ships
		files["sudoers"] = "Defaults env_reset, use_pty, secure_path=/usr/sbin:/usr/bin\n" + user + " ALL=(ALL) NOPASSWD:ALL\n"
	}
	return files
}

// enter builds the container's file system in root, and becomes its user.
func (s snapshot) enter(root string, cgroups bool) error {
	unix.Umask(0)
	defer unix.Umask(0o022)
	// This comes first, or the mounts below would appear on the machine.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	// Only /var/tmp, where large scratch goes, is on the disk: folders there cost much of a start.
	if err := errors.Join(os.Mkdir(root, 0o755), unix.Mount("tmpfs", root, "tmpfs", 0, "mode=755"), os.Chdir(root)); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(root+"-disk", os.ModeSticky|0o777), bind(root+"-disk", "var/tmp", 0)); err != nil {
		return err
	}
	if err := errors.Join(s.lay(cgroups), unix.Sethostname([]byte("sandbox")), raiseLoopback()); err != nil {
		return err
	}
	var err error
	if s.locked { // the kernel gives no user namespace to a process in a chroot
		err = unix.Chroot(".")
	} else if err = unix.PivotRoot(".", "."); err == nil {
		err = unix.Unmount(".", unix.MNT_DETACH)
	}
	if s.noLandlock {
		err = errors.Join(err, seccomp.Install([]seccomp.Rule{{Call: unix.SYS_LANDLOCK_CREATE_RULESET, Errno: unix.ENOSYS}}))
	}
	if err = errors.Join(err, os.Chdir("/")); err != nil || s.root {
		return err
	}
	return errors.Join(syscall.Setgroups(nil), syscall.Setgid(uid), syscall.Setuid(uid))
}

func (s snapshot) lay(cgroups bool) error {
	var errs []error
	try := func(more ...error) { errs = append(errs, more...) }
	for _, dir := range []string{"etc/pam.d", "proc", "dev/pts", "run", "root", "var", "home/" + user} {
		try(os.MkdirAll(dir, 0o755))
	}
	for _, dir := range []string{"tmp", "dev/shm"} {
		try(os.Mkdir(dir, os.ModeSticky|0o777))
	}
	for name, content := range s.etc() {
		try(os.WriteFile("etc/"+name, []byte(content), 0o644))
	}
	try(os.WriteFile("run/resolv.conf", []byte("nameserver 127.0.0.11\n"), 0o644), os.Symlink("../run/resolv.conf", "etc/resolv.conf")) // as systemd has it
	entries, err := hostImage()
	try(err)
	for _, device := range []string{"null", "zero", "full", "random", "urandom", "tty"} {
		entries = append(entries, hostfs.Entry{Path: "/dev/" + device, Source: "/dev/" + device})
	}
	for _, e := range slices.Concat(entries, []hostfs.Entry{{Path: "/dev/ptmx", Link: "pts/ptmx"}, {Path: "/dev/fd", Link: "/proc/self/fd"}}) {
		try(os.MkdirAll("."+path.Dir(e.Path), 0o755))
		if e.Link != "" {
			try(os.Symlink(e.Link, "."+e.Path))
		} else {
			try(bind(e.Source, "."+e.Path, unix.MOUNT_ATTR_RDONLY))
		}
	}
	if cgroups && !s.locked {
		try(bind("/sys/fs/cgroup", "sys/fs/cgroup", 0))
	}
	if s.noExec {
		try(bind("tmp", "tmp", unix.MOUNT_ATTR_NOEXEC))
	}
	try(os.Chown("home/"+user, uid, uid), unix.Mount("proc", "proc", "proc", 0, ""), unix.Mount("devpts", "dev/pts", "devpts", 0, "ptmxmode=666,mode=620"))
	return errors.Join(errs...)
}

// image is held for as long as the container lives.
var image *hostfs.Image

// hostImage lists the host image, with its /etc aside and a link to each part of it that the container lacks.
func hostImage() (_ []hostfs.Entry, err error) {
	const aside = "/.etc"
	image, err = hostfs.Cache{Dir: statedir.RootRuntime}.Open(context.Background())
	if err != nil {
		return nil, err
	}
	entries := append(hostfs.System(), hostfs.Entry{Path: aside, Source: image.Etc})
	parts, err := os.ReadDir(image.Etc)
	for _, part := range parts {
		if _, err := os.Lstat("etc/" + part.Name()); err != nil {
			entries = append(entries, hostfs.Entry{Path: "/etc/" + part.Name(), Link: aside + "/" + part.Name()})
		}
	}
	return entries, err
}

func bind(source, target string, attributes uint64) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	} else if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else {
		err = os.WriteFile(target, nil, 0o644)
	}
	return errors.Join(err, unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""),
		unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: attributes}))
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	lo, _ := unix.NewIfreq("lo") // fails only for a long name
	lo.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, lo)
}
