package gate

import (
	"bytes"
	"encoding/binary"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

// watcher hears of changes in the host's folders that the kernel knows. Where it cannot, the kernel keeps nothing.
type watcher struct {
	fd      int // or -1
	room    int // for more watches
	watches map[int][]watched
	// own holds the paths that the gate itself has changed since it last read the events.
	own          map[dirKey]bool
	stale        map[*folder]bool
	besideHidden map[dirKey]bool // what holdsHidden has found since then
	wake         int             // an eventfd
}

type watched struct {
	folder *folder
	dir    *node
}

const watchMask = unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_ATTRIB | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_ONLYDIR | unix.IN_EXCL_UNLINK

func (w *watcher) open() {
	*w = watcher{watches: map[int][]watched{}, own: map[dirKey]bool{}, stale: map[*folder]bool{}, besideHidden: map[dirKey]bool{}}
	w.fd, _ = unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	w.wake, _ = unix.Eventfd(0, unix.EFD_NONBLOCK|unix.EFD_CLOEXEC)
	// The user's editor draws on the same allowance.
	allowed, _ := os.ReadFile("/proc/sys/fs/inotify/max_user_watches")
	w.room, _ = strconv.Atoi(strings.TrimSpace(string(allowed)))
	w.room /= 2
}

func (w *watcher) add(f *folder, n *node) {
	w.remove(n)
	if !n.dir.entry.merged || w.fd < 0 || len(w.watches) >= w.room {
		return
	}
	fd, err := f.host.open(n.dir.entry.Path, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	if watch, err := unix.InotifyAddWatch(w.fd, procPath(fd), watchMask); err == nil {
		n.dir.watch, w.watches[watch] = watch, append(w.watches[watch], watched{f, n})
	}
}

func (w *watcher) remove(n *node) {
	watch := n.dir.watch
	if watch == 0 {
		return
	}
	n.dir.watch = 0
	if w.watches[watch] = slices.DeleteFunc(w.watches[watch], func(other watched) bool { return other.dir == n }); len(w.watches[watch]) == 0 {
		delete(w.watches, watch)
		_, _ = unix.InotifyRmWatch(w.fd, uint32(watch)) // the folder may have gone, and its watch with it
	}
}

// maxRemembered bounds what the watcher keeps between two readings.
const maxRemembered = 1 << 14

// expect says that the gate itself is about to change a path.
func (w *watcher) expect(f *folder, rel string) {
	if w.fd >= 0 && len(w.own) < maxRemembered {
		w.own[dirKey{f, rel}] = true
	}
}

func (w *watcher) remember(dir dirKey, holdsHidden bool) {
	if w.fd >= 0 && len(w.besideHidden) < maxRemembered {
		w.besideHidden[dir] = holdsHidden
	}
}

// recheckSoon has all of a folder's nodes checked, once the present request is over.
func (w *watcher) recheckSoon(f *folder) {
	w.stale[f] = true
	_, _ = unix.Write(w.wake, binary.NativeEndian.AppendUint64(nil, 1)) // else the next step does it
}

// watch takes in the host's changes as they come.
func (g *gate) watch() {
	const pause = 4 * time.Millisecond // the gate's own changes make events too, which are cheaper in bulk
	for {
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(g.watcher.fd), Events: unix.POLLIN}, {Fd: int32(g.watcher.wake), Events: unix.POLLIN}}, -1)
		_, _ = unix.Read(g.watcher.wake, make([]byte, 8))
		g.mu.Lock()
		if !g.ended {
			g.drain()
		}
		g.mu.Unlock()
		time.Sleep(pause)
	}
}

// event is all that has happened to one name since the last reading.
type event struct {
	watch int
	name  string
}

// drain tells the kernel of every change that the host has made so far.
func (g *gate) drain() {
	w := &g.watcher
	dropLastDir()
	order, masks := w.read()
	if len(order) > 0 {
		clear(w.besideHidden)
	}
	for _, e := range order {
		if masks[e]&unix.IN_Q_OVERFLOW != 0 {
			for _, f := range g.folders {
				w.stale[f] = true
			}
		}
		for _, on := range slices.Clone(w.watches[e.watch]) {
			if e.name == "" {
				on.folder.forgetContent(on.dir)
			} else if on.folder.File == "" || e.name == string(on.folder.File) {
				on.folder.recheck(on.dir, e.name, masks[e])
			}
		}
	}
	clear(w.own)
	for f := range w.stale {
		delete(w.stale, f)
		f.recheckAll()
		for _, n := range f.nodes {
			if n.dir != nil {
				f.forgetContent(n)
			}
		}
	}
}

func (w *watcher) read() (order []event, masks map[event]uint32) {
	var buffer [32 << 10]byte
	for len(order) < maxRemembered {
		n, _ := unix.Read(w.fd, buffer[:])
		if n <= 0 {
			break
		}
		if masks == nil {
			masks = map[event]uint32{}
		}
		for rest := buffer[:n]; len(rest) > 0; {
			field := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
			end := unix.SizeofInotifyEvent + int(field(3))
			e := event{int(int32(field(0))), string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00"))}
			if masks[e] == 0 {
				order = append(order, e)
			}
			masks[e] |= field(1)
			rest = rest[end:]
		}
	}
	return order, masks
}

// recheckAll compares all that the kernel knows with the folder.
func (f *folder) recheckAll() {
	f.epoch++
	for _, n := range slices.Collect(maps.Values(f.nodes)) {
		if n.dir != nil {
			for _, name := range slices.Collect(maps.Keys(n.dir.children)) {
				f.recheck(n, name, 0)
			}
		}
	}
}

// recheck compares what the kernel has under one name with what is there. mask holds the events for it, if any.
func (f *folder) recheck(dir *node, name string, mask uint32) {
	parent, err := f.dirOf(dir)
	if err != nil {
		return
	}
	rel := policy.Join(parent.Path, name)
	foreign := mask != 0 && !f.g.watcher.own[dirKey{f, rel}]
	n, known := dir.dir.children[name]
	e, err := f.child(parent, name)
	renamed := mask&(unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVE) != 0
	if foreign && renamed {
		if parent.source == inLayer {
			dir.dir.changed = time.Now().UnixNano()
		}
		f.forgetContent(dir)
		if mask&unix.IN_ISDIR != 0 || strings.EqualFold(name, "HEAD") || strings.EqualFold(name, "commondir") { // a repository may have appeared
			f.epoch++
		}
	}
	switch {
	case err == nil && n != nil && n.is(&e):
		if n.dir != nil && e.merged && (n.dir.watch == 0 || renamed && e.isLooseFolder()) {
			f.repoint(n, &e, link{})
		}
		if changed := e.stamp() != n.stat.stamp(); e.source == onHost && (foreign || changed && n.dir == nil) {
			f.saw(n, &e)
			f.forgetContent(n)
			if n.dir == nil && (changed || mask&unix.IN_MODIFY != 0) {
				f.g.replay(f, &e.Place, protocol.Modified, e.mode)
			}
		}
		return
	case n != nil && n.id == 1: // a single file
		f.forgetContent(n)
		return
	case n != nil, known && err == nil:
		f.unlink(dir, name)
		f.forgetName(dir, name)
		f.forgetContent(dir)
	}
	switch {
	case !foreign:
	case err != nil && renamed && (n != nil || mask&(unix.IN_CREATE|unix.IN_MOVED_TO) == 0):
		mode := uint32(unix.S_IFREG)
		if mask&unix.IN_ISDIR != 0 {
			mode = unix.S_IFDIR
		}
		place := parent.Child(name, kindOf(mode))
		f.g.replay(f, &place, protocol.Deleted, mode)
	case err == nil && e.source == onHost && renamed:
		if moved := f.byKey[e.key]; moved != nil && moved.is(&e) { // the code may have it open
			f.attach(dir, name, &e)
			f.forgetContent(moved)
		}
		f.g.replay(f, &e.Place, protocol.Created, e.mode)
	case err == nil && e.source == onHost && e.isFile():
		f.g.replay(f, &e.Place, protocol.Modified, e.mode)
	}
}
