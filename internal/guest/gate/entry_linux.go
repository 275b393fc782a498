package gate

import (
	"errors"
	"hash/maphash"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/policy"
)

// source is where an entry that the code sees is kept.
type source uint8

const (
	onHost source = iota
	inLayer
	madeUp // in place of a hidden or redacted one
)

// entry is what the code sees at one path.
type entry struct {
	policy.Place
	stat
	source source
	// merged says that the host's folder shows through this one.
	merged  bool
	shown   uint64 // the inode number that the code sees
	content []byte // if it is made up
}

func (f *folder) treeOf(e *entry) tree {
	if e.source == inLayer {
		return f.upper
	}
	return f.host
}

func (f *folder) top() (entry, error) {
	st, err := statAt(int(f.host), "")
	return entry{Place: f.policy.Root(), stat: st, merged: true, shown: st.ino}, err
}

// child returns the entry of that name in a folder, or ENOENT.
func (f *folder) child(dir *entry, name string) (entry, error) {
	rel := policy.Join(dir.Path, name)
	origin, covered := f.layer.Origins[rel]
	if !covered && dir.merged {
		return f.hostChild(dir, name)
	}
	st, err := f.upper.stat(rel)
	if err != nil {
		return entry{}, err
	}
	e := entry{Place: dir.Child(name, kindOf(st.mode)), stat: st, source: inLayer, shown: st.ino | 1<<62}
	if !st.isDir() || !dir.merged || origin == nil || !origin.Mode.IsDir() {
		return e, nil
	}
	// The layer has the folder only to hold something.
	if beneath, err := f.hostChild(dir, name); err == nil && beneath.isDir() {
		if f.passes(dir, beneath.Rule) {
			return beneath, nil
		}
		e.merged, e.shown, e.key = true, beneath.shown, beneath.key
	}
	return e, nil
}

// hostChild is child for the host's folder alone.
func (f *folder) hostChild(dir *entry, name string) (entry, error) {
	rel := policy.Join(dir.Path, name)
	st, err := f.host.stat(rel)
	if isAbsent(err) && f.remakeLooseFolder(rel) {
		st, err = f.host.stat(rel)
	}
	if err != nil {
		return entry{}, err
	}
	return f.judge(dir, name, &st)
}

var contentSeed = maphash.MakeSeed()

// number is the inode number that the code sees. The host soon gives a replaced file's number to its next version,
// and gVisor would take the two for one and keep using the one that is gone. So a file's birth goes into the upper
// half. Git's index has only the lower one.
func (st *stat) number() uint64 {
	if !st.isFile() {
		return st.ino
	}
	const scramble = 0x9e3779b97f4a7c15
	return st.ino ^ uint64(st.born)*scramble>>34<<32
}

// judge returns what the code sees of the host's entry.
func (f *folder) judge(dir *entry, name string, st *stat) (entry, error) {
	kind := kindOf(st.mode)
	e := entry{Place: dir.Child(name, kind), stat: *st, merged: st.isDir(), shown: st.number()}
	if st.dev != dir.dev {
		e.shown ^= st.dev << 40
	}
	if kind == fs.ModeIrregular || f.systemOf(e.Path, st) == virtual {
		return entry{}, unix.ENOENT
	}
	f.discover(&e)
	if e.Sight == policy.Shown {
		if st.nlink > 1 && st.isFile() && f.hiddenInodes[st.ino] {
			return entry{}, unix.ENOENT
		}
		return e, nil
	}
	substitute, ok := f.g.substitutes.Of(f.index, e.Place, kind)
	if !ok || substitute.Mode.IsDir() != st.isDir() {
		return entry{}, unix.ENOENT
	}
	if !st.isDir() {
		e.source, e.content, e.size, e.stored, e.nlink = madeUp, substitute.Content, int64(len(substitute.Content)), 0, 1
		e.mode, e.born = unix.S_IFREG|uint32(substitute.Mode.Perm()), int64(maphash.Bytes(contentSeed, e.content)^maphash.String(contentSeed, e.Path))
		if substitute.Mode&fs.ModeSymlink != 0 {
			e.mode = unix.S_IFLNK | 0o777
		}
	}
	return e, nil
}

// passes reports whether a change under that rule, in that folder, goes to the host.
func (f *folder) passes(dir *entry, rule policy.Rule) bool {
	return !f.Review && rule.Lands() && dir.source == onHost
}

// lands reports whether a new entry, which is not a folder, would be made on the host.
func (f *folder) lands(dir *entry, place *policy.Place, mode uint32) bool {
	_, covered := f.layer.Origins[place.Path]
	return f.passes(dir, place.Rule) && !covered && kindOf(mode) != fs.ModeIrregular
}

// isLive reports whether a change to an entry is one to the host's.
func (f *folder) isLive(e *entry) bool { return e.source == onHost && !f.Review && e.Rule.Lands() }

// at returns the entry at a path.
func (f *folder) at(rel string) (entry, error) {
	if rel == "." {
		return f.top()
	}
	dir, err := f.at(path.Dir(rel))
	if err != nil {
		return dir, err
	}
	return f.child(&dir, path.Base(rel))
}

func isAbsent(err error) bool { return errors.Is(err, unix.ENOENT) }
