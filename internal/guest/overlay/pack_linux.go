// Package overlay turns the writable layer of a sandbox's root into an OCI layer, and unpacks the few files
// that are laid over an image's layers. Package namespaces mounts the root.
package overlay

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

const (
	whiteoutPrefix = ".wh."
	opaqueMarker   = ".wh..wh..opq"
	// overlayAttributes starts the names of the attributes that the kernel keeps in the layer for itself.
	overlayAttributes = "user.overlay."
	paxAttribute      = "SCHILY.xattr."
	// maxPath is the image store's limit. It also bounds the depth of the walk.
	maxPath = 3072
)

// Upper is the writable layer.
type Upper struct {
	// Dir is open on the layer's folder.
	Dir int
	// Image, unless it is 0, is open on the root as it was before any change.
	Image int
	// Stubs are the paths that were made only to be mounted on. One that is still empty is no change.
	Stubs []string
	// Scratch, unless zero, is a detached mount of the folder that holds this layer and all else that counts against the disk limit.
	Scratch int
	// parents describes the image's folders that are in the layer only because they hold a stub.
	parents map[string]string
}

// SetStubs is called once all is mounted, and before any code runs.
func (u *Upper) SetStubs(stubs []string) {
	u.Stubs, u.parents = stubs, map[string]string{}
	for _, stub := range stubs {
		for at := path.Dir(stub); at != "/" && u.parents[at] == ""; at = path.Dir(at) {
			var st unix.Stat_t
			if unix.Fstatat(u.Dir, at[1:], &st, unix.AT_SYMLINK_NOFOLLOW) == nil {
				u.parents[at] = describeFolder(&st, attributes(u.Dir, at[1:]))
			}
		}
	}
}

// describeFolder changes with all that a layer keeps of a folder itself, but for its time.
func describeFolder(st *unix.Stat_t, attributes map[string]string) string {
	return fmt.Sprint(st.Mode, st.Uid, st.Gid, attributes)
}

type packer struct {
	*Upper
	archive *tar.Writer
	linked  map[uint64]string // the first name of each file that has several
	pending []*tar.Header     // stubs on the way to the current folder, which are written only before something in them
}

// Pack writes the layer as a tar archive, in order of name. Nothing may change it meanwhile.
func (u *Upper) Pack(w io.Writer) error {
	buffered := bufio.NewWriterSize(w, protocol.Chunk)
	p := &packer{Upper: u, archive: tar.NewWriter(buffered), linked: map[uint64]string{}}
	if err := p.folder(u.Dir, ".", "."); err != nil {
		return err
	}
	return errors.Join(p.archive.Close(), buffered.Flush())
}

// folder packs what the folder name in parent holds. at is its path in the layer.
func (p *packer) folder(parent int, name, at string) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("reading /%s: %w", at, err)
	}
	dir := os.NewFile(uintptr(fd), at)
	defer dir.Close()
	if value := make([]byte, 1); at != "." {
		if n, _ := unix.Fgetxattr(fd, overlayAttributes+"opaque", value); n == 1 && value[0] == 'y' {
			if err := p.write(&tar.Header{Name: path.Join(at, opaqueMarker)}); err != nil {
				return err
			}
		}
	}
	names, err := dir.Readdirnames(-1)
	if err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if err := p.entry(fd, name, path.Join(at, name)); err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) entry(dir int, name, at string) error {
	var st unix.Stat_t
	switch err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW); {
	case err != nil:
		return fmt.Errorf("reading /%s: %w", at, err)
	case len(at) > maxPath:
		return errdefs.Invalidf("the path /%.120s... is longer than the %d bytes that an image may have; remove it", at, maxPath)
	case strings.HasPrefix(name, whiteoutPrefix):
		return errdefs.Invalidf("an image cannot hold /%s, since a name that starts with %s stands for a deletion; rename it", at, whiteoutPrefix)
	case st.Mode&unix.S_IFMT == unix.S_IFCHR && st.Rdev == 0:
		return p.write(&tar.Header{Name: path.Join(path.Dir(at), whiteoutPrefix+name)})
	}
	h := &tar.Header{
		Name: at, Mode: int64(st.Mode & 0o7777), Uid: int(st.Uid), Gid: int(st.Gid), ModTime: time.Unix(st.Mtim.Sec, 0),
		PAXRecords: attributes(dir, name),
	}
	isStub := slices.Contains(p.Stubs, "/"+at)
	switch kind := st.Mode & unix.S_IFMT; {
	case kind == unix.S_IFDIR:
		if was, isParent := p.parents["/"+at]; isParent {
			isStub = was == describeFolder(&st, h.PAXRecords)
		}
		return p.subfolder(dir, name, h, isStub)
	case p.linked[st.Ino] != "":
		h.Typeflag, h.Linkname = tar.TypeLink, p.linked[st.Ino]
	case kind == unix.S_IFLNK:
		target := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(dir, name, target)
		if err != nil {
			return fmt.Errorf("reading /%s: %w", at, err)
		}
		h.Typeflag, h.Linkname = tar.TypeSymlink, string(target[:n])
		if slashpath.Within(h.Linkname, protocol.Runtime) { // it leads to a program of Sable's
			return nil
		}
	case kind == unix.S_IFIFO:
		h.Typeflag = tar.TypeFifo
	case kind == unix.S_IFREG && (!isStub || st.Size > 0):
		if st.Nlink > 1 {
			p.linked[st.Ino] = at
		}
		h.Typeflag, h.Size = tar.TypeReg, st.Size
		return p.file(dir, name, h)
	default: // an archive has no sockets, and the code can make no device
		return nil
	}
	return p.write(h)
}

func (p *packer) subfolder(dir int, name string, h *tar.Header, isStub bool) error {
	at := h.Name
	h.Typeflag, h.Name = tar.TypeDir, at+"/"
	if isStub {
		p.pending = append(p.pending, h)
		defer func() { p.pending = p.pending[:max(len(p.pending)-1, 0)] }()
	} else if err := p.write(h); err != nil {
		return err
	}
	return p.folder(dir, name, at)
}

func (p *packer) file(dir int, name string, h *tar.Header) error {
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("reading /%s: %w", h.Name, err)
	}
	f := os.NewFile(uintptr(fd), h.Name)
	defer f.Close()
	if err := p.write(h); err != nil {
		return err
	}
	_, err = io.CopyN(p.archive, f, h.Size)
	return err
}

func (p *packer) write(h *tar.Header) error {
	for _, h := range append(p.pending, h) {
		if err := p.archive.WriteHeader(h); err != nil {
			return fmt.Errorf("packing /%s: %w", h.Name, err)
		}
	}
	p.pending = nil
	return nil
}

// attributes returns an entry's extended attributes as an archive has them, less the kernel's own and the host's labels.
func attributes(dir int, name string) (records map[string]string) {
	entry := fmt.Sprintf("/proc/self/fd/%d/%s", dir, name)
	if size, _ := unix.Llistxattr(entry, nil); size <= 0 {
		return nil
	}
	const most = 64 << 10 // Linux's limit on a list and on a value
	names, value := make([]byte, most), make([]byte, most)
	size, _ := unix.Llistxattr(entry, names)
	records = map[string]string{}
	for name := range strings.SplitSeq(string(names[:max(size, 0)]), "\x00") {
		if n, err := unix.Lgetxattr(entry, name, value); err == nil && protocol.IsImageAttribute(name) {
			records[paxAttribute+name] = string(value[:n])
		}
	}
	return records
}
