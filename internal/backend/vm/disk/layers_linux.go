package disk

import (
	"context"
	"encoding/binary"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend/vm/ext4"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

// OfBase returns the path of the disk that lies beneath a stored image's writable root. Unlike OfImage's,
// it has every file, with its own owner, mode and attributes. It goes when the image does.
func OfBase(ctx context.Context, held *image.Ref, progress io.Writer) (string, error) {
	r := recipe{what: "the image " + held.Name + " for a writable root", label: vmmsg.ImageDisk, listed: held, faithful: true}
	return r.ensure(ctx, held.Beside(format+"-writable"), progress)
}

// WriteChanges makes the empty file f a disk that lies over the first shared of layers, and adds the others.
func WriteChanges(ctx context.Context, f *os.File, store *image.Store, layers []string, shared int) error {
	root, err := (&scanner{ctx: ctx}).layers(store, layers, shared)
	if err == nil {
		_, err = ext4.Write(ctx, f, root, vmmsg.ChangesDisk)
	}
	return err
}

func (s *scanner) layers(store *image.Store, layers []string, shared int) (*ext4.Node, error) {
	entries, err := store.Changes(s.ctx, layers, shared)
	if err != nil {
		return nil, err
	}
	nodes := map[string]*ext4.Node{}
	for _, e := range entries {
		n := nodes[e.Same]
		if n == nil {
			n = nodeOf(&e)
			s.bytes += n.Size
		}
		nodes[e.Path] = n
		if e.Path != "/" {
			parent := nodes[path.Dir(e.Path)]
			parent.Children = append(parent.Children, ext4.Child{Name: path.Base(e.Path), Node: n})
		}
	}
	return nodes["/"], nil
}

func nodeOf(e *image.Entry) *ext4.Node {
	n := &ext4.Node{Mode: fs.FileMode(e.Mode & 0o777), ModTime: e.ModTime, UID: vmmsg.RootID + uint32(e.UID), GID: vmmsg.RootID + uint32(e.GID), Xattrs: e.Xattrs}
	for flag, bit := range ext4.SpecialBits {
		if e.Mode&uint32(bit) != 0 {
			n.Mode |= flag
		}
	}
	switch content := e.Target; e.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		n.Mode |= fs.ModeDir
	case unix.S_IFLNK:
		n.Mode, n.Target = fs.ModeSymlink|fs.ModePerm, content
	case unix.S_IFIFO:
		n.Mode |= fs.ModeNamedPipe
	case unix.S_IFCHR:
		n.Mode |= fs.ModeDevice | fs.ModeCharDevice
	default:
		n.Size, n.Open = e.Size, func() (*os.File, error) { return os.Open(content) }
	}
	for name, value := range n.Xattrs {
		if strings.HasPrefix(name, "system.") {
			n.Xattrs[name] = shiftedList(value)
		}
	}
	return n
}

// shiftedList gives the users and groups that an access control list names their ids in the VM. Its other entries heed no id.
func shiftedList(list []byte) []byte {
	const firstID, entrySize = 8, 8
	list, le := slices.Clone(list), binary.LittleEndian
	for at := firstID; at+4 <= len(list); at += entrySize {
		le.PutUint32(list[at:], vmmsg.RootID+min(le.Uint32(list[at:]), protocol.RootIDs-1))
	}
	return list
}
