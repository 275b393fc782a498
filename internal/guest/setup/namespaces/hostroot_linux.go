package namespaces

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// The host's files belong to users that a sandbox lacks, so its root can neither change them nor add to their folders.
// Real root can show them with the sandbox's ids. For anyone else, the folders in which programs are installed are
// made anew in the layer above, which lets root add, remove and replace their entries.

// installFolders are patterns for those.
var installFolders = []string{
	"/usr/*", "/usr/lib/node_modules", "/usr/lib*/python3*/*-packages",
	"/usr/local/*", "/usr/local/*/bin", "/usr/local/*/lib/node_modules", "/usr/local/lib/node_modules",
	"/usr/local/lib*/python3*/*-packages", "/usr/local/share/*", "/usr/local/share/man/*",
}

// usualFolders are those that any system has, and of which the host image shows nothing.
var usualFolders = []string{"/home", "/mnt", "/opt", "/srv", "/var/cache", "/var/lib", "/var/log"}

// sharedFolders are more of those, in which any user may write.
var sharedFolders = []string{"/run/lock", "/run/mysqld", "/run/postgresql"}

// loginRules are the files of /etc/pam.d that Debian's and Fedora's families generate, so that the host image lacks them.
// Without them su and adduser fail. Each has the kinds of rule that it needs.
var loginRules = map[string]string{
	"common-auth": "auth", "common-account": "account", "common-password": "password", "common-session": "session",
	"common-session-noninteractive": "session", "system-auth": "auth account password session", "password-auth": "auth account password session", "postlogin": "",
}

// layHostInit is layInit's part for the host image. Its accounts have no shadow file, and its root has a shell.
func layHostInit(dir string) (err error) {
	for _, name := range usualFolders {
		err = errors.Join(err, os.MkdirAll(dir+name, 0o755))
	}
	for _, name := range sharedFolders {
		err = errors.Join(err, os.MkdirAll(dir+name, 0o755), unix.Chmod(dir+name, 0o1777))
	}
	etc := protocol.EtcFiles(protocol.UID, protocol.UID)
	shell := "/bin/bash"
	if unix.Access(shell, unix.X_OK) != nil {
		shell = "/bin/sh"
	}
	etc["passwd"] = strings.Replace(etc["passwd"], ":/root:/usr/sbin/nologin", ":/root:"+shell, 1)
	err = errors.Join(err, unix.Mkdir(dir+"/etc/pam.d", 0o755))
	for name, kinds := range loginRules {
		if unix.Access("/etc/pam.d/"+name, unix.F_OK) == nil {
			rules := ""
			for kind := range strings.FieldsSeq(kinds) {
				rules += kind + " required pam_unix.so\n"
			}
			etc["pam.d/"+name] = rules
		}
	}
	for name, content := range etc {
		err = errors.Join(err, os.WriteFile(dir+"/etc/"+name, []byte(strings.ReplaceAll(content, ":x:", ":*:")), 0o644))
	}
	return err
}

// stackHostFolder replaces the nth entry's mount with a writable one. It works in stage. If the
// kernel takes no overlay there, the folder stays read-only.
func (t *tree) stackHostFolder(n int, e *setup.Entry) (err error) {
	name := "host" + strconv.Itoa(n)
	top, plain, public, whole := "init"+string(e.Path), name+"/plain", name+"/public", name+"/whole"
	err = errors.Join(os.MkdirAll(top, 0o755), os.MkdirAll(public, 0o755), os.MkdirAll(whole, 0o755), t.attach(t.detached[e.Source], stage+"/"+plain))
	if err == nil && e.Layer.Mapped != 0 {
		err = t.attach(e.Layer.Mapped, stage+"/"+name+"/mapped")
	}
	if err != nil {
		return err
	}
	switch {
	case e.Layer.Mapped != 0 && mountPublic(public, top, name+"/mapped") == nil && mountWritable(whole, name, public) == nil:
	case openFolders(top, plain, string(e.Path)) == nil && mountWritable(whole, name+"-plain", top, plain) == nil:
	default:
		whole = plain
	}
	t.detached[e.Source], err = clone(unix.AT_FDCWD, whole)
	return err
}

// mountPublic mounts a read-only overlay in which even root reads only what every user may. An overlay reaches
// its layers with the rights of whoever mounted it, and that is here a stranger with no power over files.
func mountPublic(at string, lowers ...string) error {
	defer unix.Setfsgid(0) //nolint:errcheck // these calls report no failure
	defer unix.Setfsuid(0) //nolint:errcheck
	_, _ = unix.Setfsgid(setup.Stranger), unix.Setfsuid(setup.Stranger)
	gid, _ := unix.SetfsgidRetGid(-1)
	uid, _ := unix.SetfsuidRetUid(-1)
	if uid != setup.Stranger || gid != setup.Stranger {
		return unix.EPERM
	}
	return unix.Mount("overlay", at, "overlay", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_RDONLY, "lowerdir="+strings.Join(lowers, ":")+",userxattr")
}

// openFolders makes in top those of installFolders that lower has open to every user. Both stand for the folder at.
func openFolders(top, lower, at string) error {
	isOpen := map[string]bool{"/": true}
	var open func(rel string) bool
	var failed error
	open = func(rel string) bool {
		if _, seen := isOpen[rel]; !seen {
			var st unix.Stat_t
			isOpen[rel] = open(path.Dir(rel)) && unix.Lstat(lower+rel, &st) == nil && st.Mode&(unix.S_IFMT|0o005) == unix.S_IFDIR|0o005
			if isOpen[rel] {
				failed = errors.Join(failed, os.MkdirAll(top+rel, 0o755))
			}
		}
		return isOpen[rel]
	}
	for _, pattern := range installFolders {
		if !slashpath.Within(pattern, at) {
			continue
		}
		found, _ := filepath.Glob(lower + pattern[len(at):]) // the patterns are valid
		for _, name := range found {
			open(name[len(lower):])
		}
	}
	return failed
}
