package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/fsdiff"
	"github.com/sable/sable/internal/protocol"
)

const attributePrefix = "user."

// entryAt describes a name in a folder, and leaves its status in st.
func entryAt(dir int, name string, st *unix.Stat_t) (protocol.Entry, error) {
	if err := unix.Fstatat(dir, name, st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return protocol.Entry{}, err
	}
	e := protocol.Entry{Path: protocol.Text(name), Mode: fsdiff.FileMode(st.Mode), Size: st.Size, ModTime: st.Mtim.Nano()}
	if e.Mode&fs.ModeSymlink != 0 {
		target := make([]byte, unix.PathMax)
		n, _ := unix.Readlinkat(dir, name, target)
		e.Target = protocol.Text(target[:max(n, 0)])
	}
	return e, nil
}

// detailAt is entryAt with a Detail. path is the entry's own.
func detailAt(dir int, name, path string, owners *owners) (protocol.Entry, error) {
	var st unix.Stat_t
	e, err := entryAt(dir, name, &st)
	if err != nil {
		return e, err
	}
	e.Detail = &protocol.Detail{Owner: nameOf(st.Uid, owners.users), Group: nameOf(st.Gid, owners.groups)}
	if e.Mode&fs.ModeSymlink == 0 {
		e.Detail.Attributes = attributesOf(pathOf(dir) + "/" + name)
	} else if end, last, err := resolve(path, resolveOptions{follow: true}); err == nil {
		if unix.Fstatat(end, last, &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
			e.Detail.Leads = new(fsdiff.FileMode(st.Mode))
		}
		unix.Close(end)
	}
	return e, nil
}

// attributesOf returns those that fit protocol.MaxAttributes.
func attributesOf(path string) (found map[string]string) {
	size, err := unix.Llistxattr(path, nil)
	if err != nil || size == 0 {
		return nil
	}
	names, value, room := make([]byte, size), make([]byte, protocol.MaxAttributes), protocol.MaxAttributes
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

func statFile(path string, owners *owners) (e protocol.Entry, err error) {
	dir, name, err := resolve(path, resolveOptions{})
	if err == nil {
		defer unix.Close(dir)
		e, err = detailAt(dir, name, path, owners)
	}
	if errors.Is(err, unix.ENOTDIR) { // a file has nothing beneath it
		err = unix.ENOENT
	}
	return e, fileError("stat", path, err)
}
