package gate

import (
	"errors"
	"os"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/workspace/gatemsg"
	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/layer"
	"github.com/sable/sable/internal/workspace/policy"
)

// folder is one file system. What it does not implement, the kernel does itself: opening, flushing and locks.
type folder struct {
	fuse.RawFileSystem
	gatemsg.Folder
	g       *gate
	index   int // among all the folders
	written int // among the writable ones, as the journal and the layers count
	device  int
	// deviceSocket is for awaitDevice.
	deviceSocket int
	// sleeps is how many requests receive is to wait for without a spin, and patience how many after the next spin in vain.
	sleeps, patience int

	host   tree
	root   *os.Root // the same, for the packages that take one
	policy *policy.Policy
	guard  *gitrepo.Guard
	upper  tree       // the private layer's files
	layer  *layer.Log // and what they cover
	// covering is the bytes of those paths.
	covering int

	nodes    map[uint64]*node
	byKey    map[key]*node // all but folders
	lastNode uint64
	// epoch changes when a folder's cached entry may have.
	epoch    int
	listings []*listing
	read     map[*node]int // how many files have been read in each folder since the last tidy
	systems  map[uint64]system

	surveyed     bool
	early        map[*node]string    // the paths of the files that were opened before that
	hiddenInodes map[uint64]bool     // of hidden files that have other names too
	gitLocks     map[string]key      // those that the code holds
	databases    map[string]*os.File // see claimDatabase
}

func (g *gate) addFolder(config gatemsg.Folder) (f *folder, err error) {
	f = &folder{
		RawFileSystem: fuse.NewDefaultRawFileSystem(), Folder: config, g: g, index: len(g.folders), host: tree(config.FD), upper: -1, layer: &layer.Log{},
		nodes: map[uint64]*node{}, byKey: map[key]*node{}, read: map[*node]int{}, systems: map[uint64]system{}, epoch: 1,
		early: map[*node]string{}, hiddenInodes: map[uint64]bool{}, gitLocks: map[string]key{}, databases: map[string]*os.File{},
	}
	if f.root, err = rootOf(config.FD); err != nil {
		return nil, err
	}
	f.policy, f.guard = policy.New(config.Rules, f.host), gitrepo.NewGuard(f.root)
	for _, earlier := range g.folders {
		if earlier.Writable && !earlier.Own {
			f.written++
		}
	}
	f.surveyed = config.Rules.Plain
	if f.Writable && !f.Own {
		if f.layer, err = layer.Open(g.layers, f.written); err != nil {
			return nil, err
		}
		if fd, err := tree(g.Layers).open(layer.Files(f.written), unix.O_PATH|unix.O_DIRECTORY); err == nil {
			f.upper = tree(fd)
		}
	}
	g.folders = append(g.folders, f)
	return f, f.addRoot()
}

// addRoot makes the first node. A single file has a folder above it that the kernel never learns of.
func (f *folder) addRoot() error {
	top, err := f.top()
	if err != nil {
		return err
	}
	if f.File == "" {
		f.newNode(&top).lookups = 1
		return nil
	}
	file, err := f.hostChild(&top, string(f.File))
	if err != nil {
		return err
	}
	n := f.newNode(&file)
	above := f.newNode(&top)
	n.lookups, above.lookups = 1, 1
	f.link(n, above, string(f.File))
	return nil
}

// do carries out one request.
func (f *folder) do(request func() error) fuse.Status {
	f.g.mu.Lock()
	defer f.g.mu.Unlock()
	if f.g.ended {
		return fuse.EIO
	}
	err := request()
	if err == nil {
		return fuse.OK
	}
	errno, ok := errors.AsType[unix.Errno](err)
	switch {
	case errors.Is(err, journal.ErrFull):
		f.g.step.refusals.Undo = true
		errno = unix.EDQUOT
	case errors.Is(err, gitrepo.ErrRefused), errors.As(err, new(refusal)):
		f.g.step.refusals.Other = err.Error()
		errno = unix.EPERM
	case !ok || errno == unix.ENOSYS: // which would tell the kernel never to ask again
		errno = unix.EIO
	}
	return fuse.Status(errno)
}

// change is do for a request that changes something.
func (f *folder) change(request func() error) fuse.Status {
	return f.do(func() error {
		if !f.Writable {
			return unix.EROFS
		}
		f.survey()
		f.surveyRepository()
		f.g.tidySoon()
		return request()
	})
}

// refusal is a reason that the result's hint gives.
type refusal string

func (r refusal) Error() string { return string(r) }

// system is what kind of file system a part of the folder is on.
type system uint8

const (
	local   system = iota
	remote         // others change it unannounced
	virtual        // it is a view of the host's kernel, which the code must not have
)

// remoteCache is how long the kernel may keep what could change unannounced.
const remoteCache = time.Second

func (f *folder) systemOf(rel string, st *stat) system {
	kind, known := f.systems[st.dev]
	if known {
		return kind
	}
	var info unix.Statfs_t
	fd, err := f.host.open(rel, unix.O_PATH)
	if err != nil || errors.Join(unix.Fstatfs(fd, &info), unix.Close(fd)) != nil {
		return virtual
	}
	switch uint32(info.Type) {
	case unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.V9FS_MAGIC, unix.FUSE_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC, unix.AFS_SUPER_MAGIC:
		kind = remote
	case unix.PROC_SUPER_MAGIC, unix.SYSFS_MAGIC, unix.CGROUP_SUPER_MAGIC, unix.CGROUP2_SUPER_MAGIC, unix.DEBUGFS_MAGIC, unix.TRACEFS_MAGIC, unix.SECURITYFS_MAGIC:
		kind = virtual
	}
	f.systems[st.dev] = kind
	return kind
}

// charge refuses to let the folders grow by more than one call may. Whoever has grown them adds that to g.grown.
func (g *gate) charge(bytes int64) error {
	if bytes > 0 && bytes > g.Disk-g.grown {
		g.step.refusals.Disk = true
		return unix.ENOSPC
	}
	return nil
}

// entryCost is charged for each entry, so that empty files use up the room too.
const entryCost = 256

// StatFs gives the host's figures, with no more free than the call may use.
func (f *folder) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	return f.do(func() error {
		var info unix.Statfs_t
		if err := unix.Fstatfs(int(f.host), &info); err != nil {
			return err
		}
		*out = fuse.StatfsOut{
			Blocks: info.Blocks, Bfree: info.Bfree, Bavail: info.Bavail, Files: info.Files, Ffree: info.Ffree,
			Bsize: uint32(info.Bsize), Frsize: uint32(info.Frsize), NameLen: uint32(info.Namelen),
		}
		if f.Writable && info.Frsize > 0 {
			room := uint64(max(f.g.Disk-f.g.grown, 0) / info.Frsize)
			out.Bfree, out.Bavail = min(out.Bfree, room), min(out.Bavail, room)
		}
		return nil
	})
}
