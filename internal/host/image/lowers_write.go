package image

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/sable/sable/internal/protocol"
)

// sameAs compares all but what a folder holds.
func (n *node) sameAs(other *node) bool {
	return n.kind == other.kind && n.target == other.target && n.time == other.time &&
		n.attrs.UID == other.attrs.UID && n.attrs.GID == other.attrs.GID && n.attrs.Mode == other.attrs.Mode &&
		(len(n.attrs.Xattrs)+len(other.attrs.Xattrs) == 0 || reflect.DeepEqual(n.attrs.Xattrs, other.attrs.Xattrs))
}

// isMade reports whether a writable root has the entry. It has no devices, and no name that stands for a deletion.
func isMade(name string, n *node) bool {
	return n != nil && n.kind != kindChar && n.kind != kindBlock && !strings.HasPrefix(name, whiteoutPrefix)
}

// changesOf returns the nodes of after that a layer over before must have, and the folders on the way to them.
func changesOf(before, after *node) map[*node]bool {
	changed, files := map[*node]bool{}, map[*attributes]bool{}
	var mark func(old, n *node) bool
	mark = func(old, n *node) bool {
		differs := old == nil || files[n.attrs] || !n.sameAs(old) || len(n.children) != len(old.children)
		for name, child := range n.children {
			var was *node
			if old != nil {
				was = old.children[name]
			}
			differs = mark(was, child) || differs
		}
		if differs {
			changed[n], files[n.attrs] = true, true
		}
		return differs
	}
	mark(before, after)
	mark(before, after) // a file that has gained a name comes again under all its names, so that it stays one file
	return changed
}

// difference writes one lower folder. Like node.write, it follows no link.
type difference struct {
	root    string
	owned   []Owned
	changed map[*node]bool         // what the folder must have
	folders []madeFolder           // each after what it holds
	copies  map[*attributes]string // the place of each file that is no link to its layer's
}

// madeFolder waits for its mode, which may shut out the store's owner while a file in it is still to be linked.
type madeFolder struct {
	path string
	mode fs.FileMode
	time int64
}

// writeDifference makes root a layer that turns before into after.
func writeDifference(ctx context.Context, root string, before, after *node, owners Owners) error {
	d := &difference{root: root, changed: changesOf(before, after), copies: map[*attributes]string{}}
	if err := d.write(ctx, "", before, after); err != nil {
		return err
	}
	for _, f := range d.folders {
		if err := setModeAndTime(f.path, f.mode, f.time); err != nil {
			return err
		}
	}
	return owners.Apply(ctx, root, d.owned)
}

func setModeAndTime(path string, mode fs.FileMode, modified int64) error {
	return errors.Join(os.Chmod(path, mode), os.Chtimes(path, time.Time{}, time.Unix(modified, 0)))
}

func (d *difference) write(ctx context.Context, name string, old, n *node) (err error) {
	path, owned := d.root+name, n.attrs.owned(name)
	delete(owned.Xattrs, protocol.FileCapabilities)
	mode, isPlain := fs.FileMode(n.attrs.Mode&0o777), owned.UID == 0 && owned.GID == 0 && len(owned.Xattrs) == 0
	if n.attrs.Mode&0o1000 != 0 {
		mode |= fs.ModeSticky
	}
	switch {
	case n.kind == kindFile && isPlain && mode == n.stored:
		return os.Link(n.target, path)
	case d.copies[n.attrs] != "":
		return os.Link(d.copies[n.attrs], path)
	case n.kind == kindFile:
		d.copies[n.attrs], err = path, copyContent(n.target, path)
	case n.kind == kindSymlink:
		err = os.Symlink(n.target, path)
	case n.kind == kindFIFO:
		err = makeFIFO(path)
	default:
		err = d.fill(ctx, name, old, n)
		d.folders = append(d.folders, madeFolder{path, mode | folderBits(n.attrs.Mode), n.time})
	}
	if !isPlain {
		d.owned = append(d.owned, owned)
	}
	if err == nil && n.kind != kindSymlink && n.kind != kindDir {
		err = setModeAndTime(path, mode, n.time)
	}
	return errors.Join(err, ctx.Err())
}

// folderBits are those that give nothing on a folder.
func folderBits(mode int64) (bits fs.FileMode) {
	for bit, flag := range map[int64]fs.FileMode{0o2000: fs.ModeSetgid, 0o4000: fs.ModeSetuid} {
		if mode&bit != 0 {
			bits |= flag
		}
	}
	return bits
}

// fill makes a folder. The kernel merges it with a folder beneath, but with nothing else.
func (d *difference) fill(ctx context.Context, name string, old, n *node) error {
	if err := os.Mkdir(d.root+name, 0o700); err != nil {
		return err
	}
	var before map[string]*node
	if old != nil {
		before = old.children
	}
	for base, gone := range before {
		if isMade(base, gone) && !isMade(base, n.children[base]) {
			if err := makeWhiteout(d.root + name + "/" + base); err != nil {
				return err
			}
		}
	}
	for base, child := range n.children {
		if isMade(base, child) && d.changed[child] {
			if err := d.write(ctx, name+"/"+base, before[base], child); err != nil {
				return err
			}
		}
	}
	return nil
}

// owned returns the owner and the extended attributes that a writable root shows.
func (a *attributes) owned(path string) Owned {
	inRange := func(id int) int {
		if id < 0 || id >= protocol.RootIDs {
			return protocol.Nobody
		}
		return id
	}
	o := Owned{Path: path, UID: inRange(a.UID), GID: inRange(a.GID), Xattrs: map[string][]byte{}}
	for _, x := range a.Xattrs {
		if protocol.IsImageAttribute(string(x.Name)) {
			o.Xattrs[string(x.Name)] = x.Value
		}
	}
	return o
}
