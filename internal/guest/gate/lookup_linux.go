package gate

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/policy"
)

// watchedCache is how long the kernel may keep what the gate would hear of if it changed.
const watchedCache = 24 * time.Hour

// cacheFor returns how long the kernel may keep an entry of dir, or its absence.
func (f *folder) cacheFor(dir *node, e *entry) time.Duration {
	in := &dir.dir.entry
	switch {
	case in.merged && e.isFile() && e.inObjects(): // a temporary file would keep its time as the object that it becomes
		return 0
	case !in.merged || e.source == inLayer && !e.merged:
		return watchedCache
	case dir.dir.watch == 0, e.source == madeUp && !e.InGit(): // the latter may change with git's index
		return 0
	case e.mode == 0 && e.Rule == policy.GitData && in.Path == in.GitDir && f.systems[in.dev] == local: // git looks for many such files, and finds none
	// Git must see at once what the host's git has done, or it would undo that.
	case e.InGit() && e.Rule.Lands() && !e.isDir(), e.isLooseFolder():
		return 0
	case f.systems[in.dev] == remote, e.isFile() && e.nlink > 1 && !e.InGit(): // its other name may be out of sight
		return remoteCache
	}
	return watchedCache
}

// attrCacheFor is cacheFor for metadata. A folder's changes with its entries.
func (f *folder) attrCacheFor(n *node, e *entry) time.Duration {
	switch {
	case n.dir != nil && e.merged && n.dir.watch == 0:
		return 0
	case n.dir != nil && e.InGit() && e.InGitDir() == "objects/pack": // git lists it again when a loose object has gone
		return 0
	case n.dir != nil && f.systems[e.dev] == remote:
		return remoteCache
	case n.dir != nil:
		return watchedCache
	}
	if cache := f.cacheFor(n.links[0].dir, e); cache > 0 || n.links[0].dir.dir.watch == 0 {
		return cache
	}
	return watchedCache // each use of its name asks again
}

// Lookup is where an entry becomes visible.
func (f *folder) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	return f.do(func() error {
		at, err := f.spot(in.NodeId, name)
		if err != nil {
			return err
		}
		if err := f.checkOwnerMay(at.dir, unix.S_IXUSR); err != nil {
			return err
		}
		if handled, err := f.lookUpReplayed(&at, out); handled {
			return err
		}
		e, err := f.child(&at.parent, name)
		if isAbsent(err) {
			return f.missing(&at, out)
		} else if err != nil {
			return err
		}
		if err := f.makeRoom(); err != nil {
			return err
		}
		if f.unsettled(&at.parent, name, &e) {
			return errLater
		}
		// Git maps its files, and must still be able to read one after the host's git has replaced or removed it.
		// So must any program a file that the host keeps saving.
		var file *os.File
		hot := e.InGit() && f.cacheFor(at.dir, &e) == 0 || e.source == onHost && time.Since(time.Unix(0, e.ctime)) < time.Minute
		if n := f.byKey[e.key]; hot && e.isFile() && (n == nil || n.file == nil || n.writable && e.Rule == policy.GitObject) {
			if file, err = f.openEntry(&e, false); isAbsent(err) || errors.Is(err, unix.ESTALE) {
				return errLater
			}
		}
		if n := f.announce(at.link, &e, out); file != nil {
			f.g.files.add(n, file, false)
			if !f.surveyed && e.source == onHost {
				f.early[n] = e.Path
			}
		}
		return nil
	})
}

func (f *folder) missing(at *spot, out *fuse.EntryOut) error {
	cache := f.cacheFor(at.dir, &entry{Place: at.parent.Child(at.name, 0)})
	if cache == 0 || f.g.crowded() {
		f.unlink(at.dir, at.name)
		return unix.ENOENT
	}
	f.link(nil, at.dir, at.name)
	out.SetEntryTimeout(cache)
	return nil
}

// announce fills in a reply that gives the kernel an entry.
func (f *folder) announce(at link, e *entry, out *fuse.EntryOut) *node {
	n := f.attach(at.dir, at.name, e)
	n.lookups++
	out.NodeId = n.id
	out.SetEntryTimeout(f.cacheFor(at.dir, e))
	out.SetAttrTimeout(f.attrCacheFor(n, e))
	f.fill(n, e.Rule, &out.Attr)
	return n
}

func (f *folder) fill(n *node, rule policy.Rule, attr *fuse.Attr) {
	st := &n.stat
	*attr = fuse.Attr{Ino: n.shown, Size: uint64(st.size), Blocks: uint64(st.stored / 512), Mode: st.mode, Nlink: st.nlink, Blksize: 64 << 10}
	if rule == policy.ReadOnly && st.isFile() { // the kernel opens files without asking, so only the mode can refuse that
		attr.Mode &^= 0o222
	}
	split := func(nanos int64) (uint64, uint32) {
		t := time.Unix(0, nanos)
		return uint64(t.Unix()), uint32(t.Nanosecond())
	}
	attr.Atime, attr.Atimensec = split(st.atime)
	mtime, ctime := st.mtime, st.ctime
	if n.dir != nil && n.dir.changed > ctime {
		mtime, ctime = n.dir.changed, n.dir.changed
	}
	attr.Mtime, attr.Mtimensec = split(mtime)
	attr.Ctime, attr.Ctimensec = split(ctime)
	attr.Uid, attr.Gid = f.owners(n)
}

// unsettled reports whether an entry is a file that the host has only just made; see policy.Settling.
func (f *folder) unsettled(dir *entry, name string, e *entry) bool {
	const longestWrite = 2 * time.Second // a file that keeps growing is shown after that
	if !e.isFile() || e.source != onHost || e.InGit() || f.byKey[e.key] != nil || f.g.step.files[e.key] != nil {
		return false
	}
	since := e.ctime
	if e.born != 0 {
		since = min(since, e.born+int64(longestWrite))
	}
	age := time.Since(time.Unix(0, since))
	if age >= policy.LongestSettling || age < -time.Second { // the latter is another machine's clock
		return false
	}
	return age < policy.Settling(name, false) || age < policy.Settling(name, true) && f.holdsHidden(dir)
}

func (f *folder) holdsHidden(dir *entry) bool {
	if known, ok := f.g.watcher.besideHidden[dirKey{f, dir.Path}]; ok {
		return known
	}
	entries, _ := f.host.list(dir.Path)
	holds := slices.ContainsFunc(entries, func(e fuse.DirEntry) bool { return dir.Child(e.Name, kindOf(e.Mode)).Sight != policy.Shown })
	f.g.watcher.remember(dirKey{f, dir.Path}, holds)
	return holds
}

// GetAttr also answers for a file that is open and has no name any more.
func (f *folder) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	return f.do(func() error {
		n, err := f.node(in.NodeId)
		if err != nil {
			return err
		}
		return f.reportAttr(n, out)
	})
}

func (f *folder) reportAttr(n *node, out *fuse.AttrOut) error {
	e, err := f.entryOf(n)
	switch {
	case err == nil:
		out.SetTimeout(f.attrCacheFor(n, &e))
	case isAbsent(err):
		n.stat.nlink = 0
	default:
		return err
	}
	f.fill(n, e.Rule, &out.Attr)
	return nil
}

// Readlink returns a link's text. The sandbox's kernel follows it, among the sandbox's own paths.
func (f *folder) Readlink(_ <-chan struct{}, in *fuse.InHeader) (target []byte, status fuse.Status) {
	status = f.do(func() error {
		n, err := f.node(in.NodeId)
		if err != nil {
			return err
		}
		e, err := f.entryOf(n)
		if err != nil || e.source == madeUp {
			target = e.content
			return err
		}
		text, err := f.treeOf(&e).readlink(e.Path)
		target = []byte(text)
		return err
	})
	return target, status
}

func isSpecial(mode uint32) bool { return kindOf(mode) == fs.ModeIrregular }
