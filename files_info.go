package sable

import (
	"context"
	"io/fs"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/guestclient"
)

// maxWalk bounds the bytes in a walk's entries.
const maxWalk = 16 << 20

// DirEntry is an entry of a folder. A link is not followed.
type DirEntry struct {
	Name    string
	Mode    fs.FileMode
	Size    int64
	ModTime time.Time
	Link    string // a symbolic link's target
}

// FileInfo describes an entry in full. The code can influence all of it.
type FileInfo struct {
	DirEntry
	Owner, Group string
	// TargetMode is the mode of what a link leads to. It is nil for a broken link, and for anything but a link.
	TargetMode *fs.FileMode
	// Attributes are the extended attributes in the "user." namespace, without that prefix.
	Attributes map[string]string
}

func dirEntryOf(e protocol.Entry) DirEntry {
	return DirEntry{Name: string(e.Path), Mode: e.Mode, Size: e.Size, ModTime: time.Unix(0, e.ModTime), Link: string(e.Target)}
}

func fileInfoOf(e protocol.Entry) FileInfo {
	info := FileInfo{DirEntry: dirEntryOf(e)}
	if d := e.Detail; d != nil {
		info.Owner, info.Group, info.TargetMode, info.Attributes = d.Owner, d.Group, d.Leads, d.Attributes
	}
	return info
}

// Stat describes a file, a folder or a link. A link that ends the path is not followed.
func (s *Sandbox) Stat(ctx context.Context, path string) (FileInfo, error) {
	op, err := s.inspect(ctx, protocol.OpStat, path, 0)
	if err != nil {
		return FileInfo{}, err
	}
	defer op.Close()
	var e protocol.Entry
	if err := op.Fail(op.Expect(protocol.KindOK, &e)); err != nil {
		return FileInfo{}, err
	}
	return fileInfoOf(e), nil
}

// ReadDir lists a folder by name. Of more than 100,000 entries it returns that
// many, along with an error.
func (s *Sandbox) ReadDir(ctx context.Context, path string) ([]DirEntry, error) {
	op, err := s.inspect(ctx, protocol.OpList, path, 0)
	if err != nil {
		return nil, err
	}
	defer op.Close()
	var list []DirEntry
	listed, err := op.Entries(func(batch []protocol.Entry) error {
		for _, e := range batch {
			list = append(list, dirEntryOf(e))
		}
		return nil
	})
	if err == nil && listed.Truncated {
		err = errdefs.Invalidf("%q has more than %d entries; search it with a command such as find", path, len(list))
	}
	return list, err
}

// Walk lists a folder to a depth, where 1 is the folder's own entries. They come by name,
// each folder before what it holds. A Name is relative to path, and no link beneath path is followed.
func (s *Sandbox) Walk(ctx context.Context, path string, depth int) ([]FileInfo, error) {
	if depth < 1 {
		return nil, errdefs.Invalidf("a depth of %d lists nothing; give 1 for the folder's own entries, or more", depth)
	}
	op, err := s.inspect(ctx, protocol.OpWalk, path, depth)
	if err != nil {
		return nil, err
	}
	defer op.Close()
	var list []FileInfo
	weight := 0
	listed, err := op.Entries(func(batch []protocol.Entry) error {
		for _, e := range batch {
			weight += e.Weight()
			if weight <= maxWalk {
				list = append(list, fileInfoOf(e))
			}
		}
		return nil
	})
	if err == nil && (listed.Truncated || weight > maxWalk) {
		return nil, errdefs.Invalidf("%q holds too much to list; ask for less depth, or search it with a command such as find", path)
	}
	return list, err
}

// inspect starts a file call that changes nothing and reads no contents, and so is not recorded.
func (s *Sandbox) inspect(ctx context.Context, op protocol.Op, path string, depth int) (*guestclient.Operation, error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	if _, err := s.otherUser(guestclient.UserOf(ctx)); err != nil {
		return nil, err
	}
	if err := s.Err(); err != nil {
		return nil, err
	}
	if err := s.refreshFolders(ctx, ""); err != nil {
		return nil, err
	}
	return s.guest.Open(ctx, &protocol.Request{Op: op, Path: protocol.Text(s.toGuest(path)), Depth: depth})
}
