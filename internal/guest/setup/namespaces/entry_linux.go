package namespaces

import (
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

func (t *tree) lay(entries []setup.Entry) error {
	for _, e := range entries {
		at := string(e.Path)
		var err error
		switch {
		case e.Source != nil:
			if err = t.attach(t.detached[e.Source], at); err == nil {
				err = step("protecting parts of "+at, t.mask(at, e.Masks))
			}
		case e.Same != "":
			var mount int
			if mount, err = clone(unix.AT_FDCWD, string(e.Same)); err == nil {
				err = t.attach(mount, at)
			}
		case len(e.Masks) > 0:
			err = step("protecting parts of "+at, t.mask(at, e.Masks))
		case e.Link != "" && t.nested && unix.Lstat(at, new(unix.Stat_t)) == nil:
		case e.Link != "":
			err = t.create(at, func(dir int, name string) error { return unix.Symlinkat(string(e.Link), dir, name) })
		default:
			err = t.write(at, e.Content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// write makes a file, or covers the image's with it.
func (t *tree) write(at, content string) error {
	target, err := find(unix.AT_FDCWD, at)
	if err != nil {
		return t.create(at, func(dir int, name string) error { return writeNew(dir, name, content) })
	}
	defer unix.Close(target)
	name := strings.ReplaceAll(at, "/", "-")
	if err := writeNew(t.coveredDir, name, content); err != nil {
		return step("writing "+at, err)
	}
	source, err := find(t.coveredDir, name)
	if err == nil {
		defer unix.Close(source)
		err = cover(source, target)
	}
	return step("covering "+at, err)
}

func writeNew(dir int, name, content string) error {
	fd, err := unix.Openat(dir, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_, err = unix.Write(fd, []byte(content))
	return err
}

// attach puts a detached mount at a path, and closes it.
func (t *tree) attach(mount int, at string) error {
	defer unix.Close(mount)
	target, err := t.point(at, kindOf(mount) == unix.S_IFDIR)
	if err != nil {
		return err
	}
	defer unix.Close(target)
	return step("mounting "+at, move(mount, target))
}

// point opens a file or folder, which is made if it is missing.
func (t *tree) point(at string, dir bool) (int, error) {
	fd, err := find(unix.AT_FDCWD, at)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EACCES) {
		if err := t.create(at, func(parent int, name string) error {
			if !dir {
				return writeNew(parent, name, "")
			}
			if err := unix.Mkdirat(parent, name, 0o755); err != nil || t.upper == nil {
				return err
			}
			return makeUsual(parent, at)
		}); err != nil {
			return 0, err
		}
		t.stubs = append(t.stubs, at)
		fd, err = find(unix.AT_FDCWD, at)
		if err == nil && t.upper != nil && slashpath.Within(at, protocol.Home) { // as the agent would have made it
			_ = unix.Fchownat(fd, "", protocol.UID, protocol.UID, unix.AT_EMPTY_PATH) // with one id, it is everyone's
		}
	}
	switch {
	case errors.Is(err, unix.ELOOP) || err == nil && kindOf(fd) == unix.S_IFLNK:
		return 0, errdefs.Invalidf("cannot mount at %s, which leads through a symbolic link; name the link's target instead", at)
	case err == nil && (kindOf(fd) == unix.S_IFDIR) != dir:
		return 0, errdefs.Invalidf("cannot mount at %s, since a file cannot cover a folder nor a folder a file; choose another guest path", at)
	case err != nil:
		return 0, errdefs.Invalidf("cannot mount at %s: %v; choose another guest path", at, err)
	}
	return fd, nil
}

// create makes an entry, with its parents, even in a read-only folder, or one that an image closes to all.
func (t *tree) create(at string, make func(dir int, name string) error) error {
	parent, err := t.point(path.Dir(at), true)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	err = make(parent, path.Base(at))
	if errors.Is(err, unix.EROFS) || errors.Is(err, unix.EACCES) && permissionsOf(parent) == 0 || t.upper != nil && isClosedLayer(parent, err) {
		if parent, err = t.shadow(parent, path.Dir(at)); err == nil {
			err = make(parent, path.Base(at))
		}
	}
	if err != nil {
		return errdefs.Invalidf("cannot make %s in the sandbox: %v; choose another guest path", at, err)
	}
	return nil
}

// shadow covers a read-only folder with one that holds the same entries and has room for more.
// It shows no more than that folder did: nothing of a closed one, and no list of one that can only be entered.
func (t *tree) shadow(dir int, at string) (int, error) {
	mode := "755"
	switch permissionsOf(dir) {
	case 0:
		return t.coverWithEmpty(dir, mode)
	case 0o111:
		mode = "111"
	}
	names, err := t.namesIn(dir, at)
	if err != nil {
		return 0, err
	}
	shadow, err := t.coverWithEmpty(dir, mode)
	for ; err == nil && len(names) > 0; names = names[1:] {
		err = copyEntry(dir, shadow, names[0])
	}
	return shadow, err
}

// namesIn lists the folder at a path, on which dir is open. Where it may not, the host has done so.
func (t *tree) namesIn(dir int, at string) (names []string, err error) {
	fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil {
		folder := os.NewFile(uintptr(fd), "")
		defer folder.Close()
		return folder.Readdirnames(-1)
	}
	i := slices.IndexFunc(t.listings, func(l setup.Listing) bool { return string(l.Path) == at })
	if i < 0 || !errors.Is(err, unix.EACCES) {
		return nil, err
	}
	for _, name := range t.listings[i].Names {
		names = append(names, string(name))
	}
	return names, nil
}

func (t *tree) coverWithEmpty(dir int, mode string) (int, error) {
	shadow, err := NewFS("tmpfs", setup.MountWritable, "mode", mode, "size", "1m")
	if err != nil {
		return 0, err
	}
	t.shadows = append(t.shadows, shadow)
	return shadow, move(shadow, dir)
}

func permissionsOf(fd int) uint32 {
	st := unix.Stat_t{Mode: 0o755}
	_ = unix.Fstat(fd, &st) // the step that follows fails if this does
	return st.Mode & 0o777
}

func copyEntry(from, to int, name string) error {
	text := make([]byte, unix.PathMax)
	if n, err := unix.Readlinkat(from, name, text); err == nil {
		return unix.Symlinkat(string(text[:n]), to, name)
	}
	mount, err := clone(from, name)
	if err != nil {
		return err
	}
	defer unix.Close(mount)
	if kindOf(mount) == unix.S_IFDIR {
		err = unix.Mkdirat(to, name, 0o755)
	} else {
		err = writeNew(to, name, "")
	}
	if err != nil {
		return err
	}
	return unix.MoveMount(mount, "", to, name, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func (t *tree) mask(at string, masks []setup.Mask) error {
	for _, m := range masks {
		name, hide := path.Join(at, string(m.Path)), m.Hide
		target, err := find(unix.AT_FDCWD, name)
		for errors.Is(err, unix.EACCES) && name != at { // hide the folder that cannot be entered
			name, hide = path.Dir(name), true
			target, err = find(unix.AT_FDCWD, name)
		}
		if errors.Is(err, unix.ENOENT) {
			continue
		}
		if err != nil {
			return step(name, err)
		}
		source := target
		if hide && kindOf(target) == unix.S_IFDIR {
			source = t.emptyDir
		} else if hide {
			source = t.emptyFile
		}
		err = cover(source, target)
		unix.Close(target)
		if err != nil {
			return step(name, err)
		}
	}
	return nil
}
