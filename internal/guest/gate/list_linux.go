package gate

import (
	"cmp"
	"hash/maphash"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/policy"
)

// list returns the entries that the code sees in a folder, with their names and types.
func (f *folder) list(dir *entry) (all []fuse.DirEntry, err error) {
	if _, covered := f.layer.Origins[dir.Path]; covered || !dir.merged || dir.Path == "." {
		if all, err = f.upper.list(dir.Path); err != nil && !isAbsent(err) {
			return nil, err
		}
	}
	if !dir.merged {
		return all, nil
	}
	beneath, err := f.host.list(dir.Path)
	for _, e := range beneath {
		if _, covered := f.layer.Origins[policy.Join(dir.Path, e.Name)]; covered || isSpecial(e.Mode) {
			continue
		}
		if dir.Child(e.Name, kindOf(e.Mode)).Sight != policy.Shown || f.hiddenInodes[e.Ino] {
			shown, err := f.hostChild(dir, e.Name)
			if err != nil {
				continue
			}
			e.Mode = shown.mode
		}
		all = append(all, e)
	}
	return all, err
}

// listing is a folder's entries while the kernel reads them. Each has its name's hash for its offset, so a
// reader keeps its place whatever is added or removed, with no state in the gate.
type listing struct {
	dir     *node
	entries []fuse.DirEntry
}

// At most maxListings are kept between requests, and but for one large one they have at most maxListed entries.
const (
	maxListings = 8
	maxListed   = 1 << 19
)

var offsetSeed = maphash.MakeSeed()

// entriesAfter returns the rest of a folder's entries.
func (f *folder) entriesAfter(n *node, dir *entry, offset uint64) ([]fuse.DirEntry, error) {
	i := slices.IndexFunc(f.listings, func(l *listing) bool { return l.dir == n })
	if i >= 0 && offset == 0 {
		f.listings, i = slices.Delete(f.listings, i, i+1), -1
	}
	if i < 0 {
		entries, err := f.list(dir)
		if err != nil {
			return nil, err
		}
		for i := range entries {
			entries[i].Off = maphash.String(offsetSeed, entries[i].Name)>>2 + 3
		}
		above := n.shown
		if len(n.links) > 0 {
			above = n.links[0].dir.shown
		}
		entries = append(entries, fuse.DirEntry{Name: ".", Mode: unix.S_IFDIR, Ino: n.shown, Off: 1}, fuse.DirEntry{Name: "..", Mode: unix.S_IFDIR, Ino: above, Off: 2})
		slices.SortFunc(entries, func(a, b fuse.DirEntry) int { return cmp.Compare(a.Off, b.Off) })
		if len(entries) > maxListed/maxListings {
			f.listings = slices.DeleteFunc(f.listings, func(l *listing) bool { return len(l.entries) > maxListed/maxListings })
		}
		f.listings = append(slices.Delete(f.listings, 0, max(len(f.listings)+1-maxListings, 0)), &listing{n, entries})
		i = len(f.listings) - 1
	}
	entries := f.listings[i].entries
	first, _ := slices.BinarySearchFunc(entries, offset+1, func(e fuse.DirEntry, off uint64) int { return cmp.Compare(e.Off, off) })
	if first == len(entries) {
		f.listings = slices.Delete(f.listings, i, i+1)
	}
	return entries[first:], nil
}

// OpenDir tells the kernel that it need never ask.
func (f *folder) OpenDir(<-chan struct{}, *fuse.OpenIn, *fuse.OpenOut) fuse.Status {
	return fuse.ENOSYS
}

// ReadDirPlus gives each entry's metadata with its name, which spares a request for each.
func (f *folder) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	return f.do(func() error {
		n := f.nodes[in.NodeId]
		cached, err := f.dirOf(n)
		if err != nil {
			return err
		}
		if err := f.checkOwnerMay(n, unix.S_IRUSR); err != nil {
			return err
		}
		dir, closed := *cached, f.checkOwnerMay(n, unix.S_IXUSR) != nil
		entries, err := f.entriesAfter(n, &dir, in.Offset)
		if err != nil || len(entries) == 0 {
			return err
		}
		child, done := f.children(&dir)
		defer done()
		for _, listed := range entries {
			var e entry
			bare := listed.Off <= 2
			if !bare {
				if e, err = child(listed.Name); isAbsent(err) {
					continue
				}
				bare = err != nil || closed || f.g.crowded() || f.unsettled(&dir, listed.Name, &e) || f.g.replays.has(f, e.Path)
			}
			if known := n.dir.children[listed.Name]; known != nil && known.is(&e) {
				listed.Ino = known.shown
			} else if e.mode != 0 {
				listed.Ino, listed.Mode = e.shown, e.mode
			}
			reply := out.AddDirLookupEntry(listed)
			if reply == nil {
				break
			}
			if !bare {
				f.announce(link{n, listed.Name}, &e, reply)
			}
		}
		return nil
	})
}

// children returns a quicker child for many entries of one folder. The caller must call done.
func (f *folder) children(dir *entry) (child func(name string) (entry, error), done func()) {
	_, covered := f.layer.Origins[dir.Path]
	if !covered && dir.merged && dir.Path != "." {
		if fd, err := f.host.open(dir.Path, unix.O_PATH|unix.O_DIRECTORY); err == nil {
			return func(name string) (entry, error) {
				st, err := statAt(fd, name)
				if err != nil {
					return entry{}, err
				}
				return f.judge(dir, name, &st)
			}, func() { unix.Close(fd) }
		}
	}
	return func(name string) (entry, error) { return f.child(dir, name) }, func() {}
}

// relistRead has the kernel list again the folders in which many files were read. A read makes it doubt the
// file's access time, and one listing costs far less than its asking about each.
func (f *folder) relistRead() {
	const many = 4
	for dir, files := range f.read {
		if files >= many && f.nodes[dir.id] != nil {
			f.forgetContent(dir)
		}
	}
	clear(f.read)
}
