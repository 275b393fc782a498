package guest

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/snapshot"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const (
	attributePrefix = "user."
	// maxNesting bounds how deep a walk or a watch goes, and so the folders that it holds open.
	maxNesting = 128
)

// pathOf names a descriptor, for a call that takes only a path.
func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// entryAt describes a name in a folder, and leaves its status in st.
func entryAt(dir int, name string, st *unix.Stat_t) (wire.Entry, error) {
	if err := unix.Fstatat(dir, name, st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return wire.Entry{}, err
	}
	e := wire.Entry{Path: wire.Text(name), Mode: snapshot.FileMode(st.Mode), Size: st.Size, ModTime: st.Mtim.Nano()}
	if e.Mode&fs.ModeSymlink != 0 {
		target := make([]byte, unix.PathMax)
		n, _ := unix.Readlinkat(dir, name, target)
		e.Target = wire.Text(target[:max(n, 0)])
	}
	return e, nil
}

// detailAt is entryAt with a Detail. path is the entry's own.
func detailAt(dir int, name, path string) (wire.Entry, error) {
	var st unix.Stat_t
	e, err := entryAt(dir, name, &st)
	if err != nil {
		return e, err
	}
	e.Detail = &wire.Detail{Owner: nameOf(st.Uid, os.Geteuid()), Group: nameOf(st.Gid, os.Getegid())}
	if e.Mode&fs.ModeSymlink == 0 {
		e.Detail.Attributes = attributesOf(pathOf(dir) + "/" + name)
	} else if end, last, err := resolve(path, resolveOptions{follow: true}); err == nil {
		if unix.Fstatat(end, last, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
			e.Detail.Leads = new(snapshot.FileMode(st.Mode))
		}
		unix.Close(end)
	}
	return e, nil
}

// nameOf names a user or a group. own is the code's.
func nameOf(id uint32, own int) string {
	switch int(id) {
	case own:
		return wall.User
	case 0:
		return "root"
	case 65534:
		return "nobody"
	}
	return strconv.Itoa(int(id))
}

// attributesOf returns those that fit wire.MaxAttributes.
func attributesOf(path string) (found map[string]string) {
	size, err := unix.Llistxattr(path, nil)
	if err != nil || size == 0 {
		return nil
	}
	names, value, room := make([]byte, size), make([]byte, wire.MaxAttributes), wire.MaxAttributes
	if size, err = unix.Llistxattr(path, names); err != nil {
		return nil
	}
	found = map[string]string{}
	for full := range strings.SplitSeq(string(names[:size]), "\x00") {
		if name, ok := strings.CutPrefix(full, attributePrefix); ok {
			if n, err := unix.Lgetxattr(path, full, value); err == nil && len(name)+n <= room && len(found) < 256 {
				found[name], room = string(value[:n]), room-len(name)-n
			}
		}
	}
	return found
}

func setAttributes(fd int, attributes map[string]string) error {
	for name, value := range attributes {
		if err := unix.Fsetxattr(fd, attributePrefix+name, []byte(value), 0); errors.Is(err, unix.EOPNOTSUPP) {
			return errors.New("this file system keeps no metadata (one in memory does from Linux 6.6); write the file without it")
		} else if err != nil {
			return fmt.Errorf("setting its metadata %s: %w", name, err)
		}
	}
	return nil
}

func statFile(path string) (e wire.Entry, err error) {
	dir, name, err := resolve(path, resolveOptions{})
	if err == nil {
		defer unix.Close(dir)
		e, err = detailAt(dir, name, path)
	}
	if errors.Is(err, unix.ENOTDIR) { // a file has nothing beneath it
		err = unix.ENOENT
	}
	return e, fileError("stat", path, err)
}

func walkFiles(conn *wire.Conn, path string, depth int) (wire.Listed, error) {
	fd, err := openDir(path)
	if err != nil {
		return wire.Listed{}, fileError("list", path, err)
	}
	out := entrySender{conn: conn}
	whole := walk(fd, path, "", depth, func(e wire.Entry, _ int) bool {
		out.add(e)
		return out.count <= maxListing
	})
	out.truncated = out.truncated || !whole
	return out.close(), nil
}

// walk visits what the folder fd holds, and closes fd. The folder is prefix
// within root. visit gets a descriptor of each folder that is about to be entered,
// and else -1. walk reports whether it came to its end.
func walk(fd int, root, prefix string, depth int, visit func(e wire.Entry, entering int) bool) bool {
	dir := os.NewFile(uintptr(fd), "")
	defer dir.Close()
	names, _ := sortedNames(dir) // one that was removed meanwhile has none
	if len(names) > maxListing || strings.Count(prefix, "/") > maxNesting {
		return false
	}
	for _, name := range names {
		e, err := detailAt(fd, name, root+"/"+prefix+name)
		if err != nil {
			continue
		}
		e.Path = wire.Text(prefix + name)
		below := -1
		if e.Mode.IsDir() && depth > 1 {
			below = openBelow(fd, name)
		}
		switch goOn := visit(e, below); {
		case !goOn && below >= 0:
			unix.Close(below)
			return false
		case !goOn, below >= 0 && !walk(below, root, prefix+name+"/", depth-1, visit):
			return false
		}
	}
	return true
}

// openBelow returns -1 for a folder that is closed to file calls.
func openBelow(dir int, name string) int {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1
	}
	if refuseProcfs(fd) != nil {
		unix.Close(fd)
		return -1
	}
	return fd
}

func makeDir(path string) (err error) {
	defer func() { err = fileError("make the folder", path, err) }()
	dir, name, err := resolve(path, resolveOptions{follow: true, mkdirs: true})
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	var st unix.Stat_t
	if err = unix.Mkdirat(dir, name, 0o755); err != nil && unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
		if st.Mode&unix.S_IFMT == unix.S_IFDIR {
			return unix.EEXIST
		}
		return errors.New("a file has that name")
	}
	return err
}

func moveFile(from, to string) (err error) {
	defer func() { err = fileError("move", from+" to "+to, err) }()
	oldDir, oldName, err := resolve(from, resolveOptions{})
	if err != nil {
		return err
	}
	defer unix.Close(oldDir)
	if err := unix.Fstatat(oldDir, oldName, new(unix.Stat_t), unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return err // before any parent is made
	}
	newDir, newName, err := resolve(to, resolveOptions{mkdirs: true})
	if err != nil {
		return err
	}
	defer unix.Close(newDir)
	if err = unix.Renameat(oldDir, oldName, newDir, newName); errors.Is(err, unix.EXDEV) {
		return errors.New("they are on different mounts; use the command mv")
	}
	return err
}
