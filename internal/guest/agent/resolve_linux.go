package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"
)

// errProcfs refuses /proc, where "self" would be the guest and links lead to its descriptors.
var errProcfs = fmt.Errorf("%w: file calls do not reach into /proc", fs.ErrPermission)

// resolveOptions says how resolve treats a path.
type resolveOptions struct {
	follow bool // a link as the last element
	mkdirs bool // make missing parents
}

// resolve walks an absolute path one element at a time, following links by
// their text. It returns the last folder, which the caller closes, and a name
// in it that is to be used with O_NOFOLLOW. The name is "." for a path that
// ends in a folder's own entry.
func resolve(path string, options resolveOptions) (dir int, name string, err error) {
	const flags = unix.O_PATH | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	dir = unix.AT_FDCWD
	defer func() {
		if err != nil && dir >= 0 {
			unix.Close(dir)
		}
	}()
	enter := func(name string) error {
		next, err := unix.Openat(dir, name, flags, 0)
		if errors.Is(err, unix.ENOENT) && options.mkdirs {
			if err = unix.Mkdirat(dir, name, 0o755); err == nil || errors.Is(err, unix.EEXIST) {
				next, err = unix.Openat(dir, name, flags, 0)
			}
		}
		if err != nil {
			return err
		}
		if dir >= 0 {
			unix.Close(dir)
		}
		dir = next
		return refuseProcfs(dir)
	}
	if err := enter("/"); err != nil {
		return dir, "", err
	}
	target := make([]byte, unix.PathMax)
	for rest, hops := elements(path), 0; len(rest) > 0; {
		name, rest = rest[0], rest[1:]
		n, linkErr := unix.Readlinkat(dir, name, target)
		switch {
		case linkErr == nil && (len(rest) > 0 || options.follow):
			hops++
			if hops > 40 {
				return dir, "", unix.ELOOP
			}
			rest = append(elements(string(target[:n])), rest...)
			if n > 0 && target[0] == '/' {
				err = enter("/")
			}
		case len(rest) == 0 && name != "..":
			return dir, name, nil
		default:
			err = enter(name)
		}
		if err != nil {
			return dir, "", err
		}
	}
	return dir, ".", nil
}

func elements(path string) []string {
	return strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
}

func refuseProcfs(fd int) error {
	var st unix.Statfs_t
	if unix.Fstatfs(fd, &st) == nil && st.Type == unix.PROC_SUPER_MAGIC {
		return errProcfs
	}
	return nil
}

// openResolved opens path, following links, but never in /proc.
func openResolved(path string, flags int) (int, error) {
	dir, name, err := resolve(path, resolveOptions{follow: true})
	if err != nil {
		return 0, err
	}
	defer unix.Close(dir)
	return openIn(dir, name, flags)
}

// openIn opens a name in a folder, unless it is a link or in /proc. With an error it returns -1.
func openIn(dir int, name string, flags int) (int, error) {
	fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err := refuseProcfs(fd); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func openDir(path string) (int, error) { return openResolved(path, unix.O_RDONLY|unix.O_DIRECTORY) }
