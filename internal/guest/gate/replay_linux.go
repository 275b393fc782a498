package gate

import (
	"os"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/gatemsg"
	"github.com/sable/sable/internal/workspace/policy"
)

// The kernel tells a watcher only of what is done through the mount. So the guest repeats each of the host's changes there,
// and the gate plays along: until then a new entry seems missing and a deleted one present, and the repetition changes nothing.

// replays are the host's changes that are still to be repeated.
type replays struct {
	queue   []replayed
	running bool
	playing map[dirKey]replayed // those that the guest has been given
	sending sync.Mutex          // held while it has any
	conn    *protocol.Conn
}

type replayed struct {
	dirKey
	change protocol.Change
	mode   uint32
}

func (r *replays) has(f *folder, rel string) bool {
	_, ok := r.playing[dirKey{f, rel}]
	return ok
}

func (r *replays) removes(f *folder, rel string) bool {
	return r.playing[dirKey{f, rel}].change == protocol.Deleted
}

// isCovered reports whether another mount lies over an entry.
func (f *folder) isCovered(dir, name string) bool {
	return slices.ContainsFunc(f.Covered, func(mount protocol.Text) bool { return slashpath.Within(policy.Join(dir, name), string(mount)) })
}

// replay queues a change of the host's.
func (g *gate) replay(f *folder, place *policy.Place, change protocol.Change, mode uint32) {
	r := &g.replays
	if f.Own || !f.Writable || f.File != "" || place.Sight != policy.Shown || place.InGit() || f.isCovered(".", place.Path) || len(r.queue) >= maxRemembered {
		return
	}
	r.queue = append(r.queue, replayed{dirKey{f, place.Path}, change, mode & unix.S_IFMT})
	if !r.running {
		r.running = true
		go g.sendReplays()
	}
}

// awaitReplays lets those that are due end before a call begins, which would else miss a file that the host has just made.
func (g *gate) awaitReplays() {
	for deadline := time.Now().Add(2 * policy.LongestSettling); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		g.mu.Lock()
		g.drain()
		due := g.replays.running
		g.mu.Unlock()
		if !due {
			return
		}
	}
}

func (g *gate) sendReplays() {
	r := &g.replays
	if r.conn == nil {
		r.conn = protocol.NewConn(os.NewFile(uintptr(g.Replays), "replays"), protocol.MaxHostFrame)
	}
	for more := true; more; {
		time.Sleep(10 * time.Millisecond) // a save is several events
		var watching bool
		watching = r.conn.Ask(gatemsg.Replay{}, &watching) == nil && watching
		r.sending.Lock()
		g.mu.Lock()
		if !watching || g.ended {
			r.queue = nil
		}
		batch := g.nextReplays()
		g.mu.Unlock()
		var err error
		if len(batch) > 0 {
			g.notices.wait()
			err = r.conn.Ask(gatemsg.Replay{Entries: batch}, nil)
		}
		g.mu.Lock()
		g.ended = g.ended || err != nil // the guest might still remove what it was given
		r.playing = nil
		more = len(r.queue) > 0
		r.running = more
		g.mu.Unlock()
		r.sending.Unlock()
	}
}

// nextReplays takes from the queue those that are still true, and begins to play along.
func (g *gate) nextReplays() (batch []protocol.Entry) {
	const most = 128
	r := &g.replays
	r.playing = map[dirKey]replayed{}
	taken := map[dirKey]bool{}
	r.queue = slices.DeleteFunc(r.queue, func(next replayed) bool {
		if len(batch) == most {
			return false
		}
		f := next.folder
		dir, err := f.at(path.Dir(next.rel))
		if err != nil {
			return true
		}
		e, err := f.child(&dir, path.Base(next.rel))
		switch {
		case taken[next.dirKey], (err == nil) == (next.change == protocol.Deleted):
			return true
		case err == nil && f.unsettled(&dir, path.Base(next.rel), &e):
			return false
		case err == nil:
			next.mode = e.mode & unix.S_IFMT
		}
		if taken[next.dirKey] = true; next.change != protocol.Modified {
			r.playing[next.dirKey] = next
			if above := f.nodeAt(dir.Path); above != nil && f.nodeAt(next.rel) == nil {
				f.forgetName(above, path.Base(next.rel))
			}
		}
		batch = append(batch, protocol.Entry{Path: protocol.Text(path.Join(string(f.Rules.Guest), next.rel)), Change: next.change, Mode: kindOf(next.mode)})
		return true
	})
	return batch
}

// nodeAt returns the node of a folder, if the kernel knows it.
func (f *folder) nodeAt(rel string) *node {
	if rel == "." {
		return f.nodes[fuse.FUSE_ROOT_ID]
	}
	if above := f.nodeAt(path.Dir(rel)); above != nil {
		if n := above.dir.children[path.Base(rel)]; n != nil && n.dir != nil {
			return n
		}
	}
	return nil
}

// lookUpReplayed answers for a name whose change is being repeated. The kernel keeps nothing of it.
func (f *folder) lookUpReplayed(at *spot, out *fuse.EntryOut) (handled bool, err error) {
	r := &f.g.replays
	if len(r.playing) == 0 {
		return false, nil
	}
	next, ok := r.playing[dirKey{f, policy.Join(at.parent.Path, at.name)}]
	if known := at.known(); !ok || known != nil && known.dir != nil {
		return false, nil
	}
	if next.change == protocol.Created {
		return true, unix.ENOENT
	}
	if _, err := f.child(&at.parent, at.name); err == nil {
		return false, nil
	}
	ghost := f.newNode(&entry{stat: stat{key: key{born: int64(f.lastNode)}, mode: next.mode | 0o700, nlink: 1}, source: inLayer})
	ghost.lookups, out.NodeId = 1, ghost.id
	f.fill(ghost, policy.Plain, &out.Attr)
	return true, nil
}

// createReplayed answers the guest's repetition of a creation with the entry that the host has made.
func (f *folder) createReplayed(at *spot, mode uint32, out *fuse.EntryOut) error {
	e, err := f.child(&at.parent, at.name)
	if err != nil || e.mode&unix.S_IFMT != mode || f.unsettled(&at.parent, at.name, &e) {
		return unix.EEXIST
	}
	if at := (dirKey{f, e.Path}); f.g.replays.playing[at].change == protocol.Created {
		delete(f.g.replays.playing, at)
	}
	f.announce(at.link, &e, out)
	return nil
}
