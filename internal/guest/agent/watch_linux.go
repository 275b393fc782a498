package agent

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

const (
	// maxWatched bounds the folders of one watch.
	maxWatched = 8192

	watchedEvents = unix.IN_CREATE | unix.IN_MODIFY | unix.IN_ATTRIB | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_ONLYDIR
)

// watch turns the kernel's events on a folder into entries.
type watch struct {
	fd      int
	root    string
	depth   int
	owners  *owners
	folders map[int32]string // by watch descriptor: "", or a relative path and a slash
	out     *protocol.Batcher

	// The upload that was last renamed.
	cookie   uint32
	replaces bool
}

// watchFiles sends changes until the host hangs up. It always ends with an error.
// The caller has its turn, which is given up while nothing changes.
func watchFiles(conn *protocol.Conn, stream *yamux.Stream, turn *turn, root string, depth int, owners *owners) (err error) {
	defer func() { err = fileError("watch", root, err) }()
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if errors.Is(err, unix.EMFILE) {
		return errors.New("the kernel allows no more watches; stop one, or have the operator raise fs.inotify.max_user_instances")
	} else if err != nil {
		return err
	}
	events := pollable(fd)
	defer events.Close()
	w := &watch{fd: fd, root: root, depth: depth, owners: owners, folders: map[int32]string{}, out: protocol.NewBatcher(conn)}
	dir, err := openDir(root)
	if err != nil {
		return err
	}
	if err := w.enter(dir, "", false); err != nil {
		return err
	}
	var marked, hungUp atomic.Bool
	go func() {
		host := protocol.NewConn(stream, 0) // not conn, since this holds no slot
		for host.Expect(protocol.KindMark, nil) == nil {
			marked.Store(true)
			_ = events.SetReadDeadline(time.Unix(1, 0))
		}
		hungUp.Store(true)
		_ = stream.SetWriteDeadline(time.Unix(1, 0))
		_ = events.SetReadDeadline(time.Unix(1, 0))
	}()
	for err = conn.Send(protocol.KindStarted, nil); err == nil; {
		mark := false
		if _, err = w.relay(yielding{events, turn}); errors.Is(err, os.ErrDeadlineExceeded) {
			_ = events.SetReadDeadline(time.Time{}) // before the flags are read, so that no wake-up is lost
			if hungUp.Load() {
				break
			}
			mark = marked.Swap(false)
			err = w.relayQueued()
		}
		w.out.Flush()
		if err == nil && w.out.Truncated {
			err = errors.New("too much changed at once, and some changes were lost; list the folder, and watch it again")
		} else if err == nil && mark {
			err = conn.Send(protocol.KindMark, nil)
		}
		w.out.Count = 0 // a watch has no end, so the bound is on each burst
	}
	return err
}

// enter watches the folder dir and those beneath it, and closes dir. If it is
// fresh, what it holds was made before it could be watched, and is reported.
func (w *watch) enter(dir int, prefix string, fresh bool) (err error) {
	if err = w.add(dir, prefix); err != nil || w.depth <= 1 {
		unix.Close(dir)
		return err
	}
	whole := walk(dir, w.root, prefix, w.depth, w.owners, func(string) {}, func(e protocol.Entry, entering int) bool {
		if _, isUpload := uploadOf(path.Base(string(e.Path))); fresh && !isUpload {
			e.Change = protocol.Created
			w.out.Add(e)
			if e.Mode.IsRegular() && e.Size > 0 {
				e.Change = protocol.Modified
				w.out.Add(e)
			}
		}
		if entering >= 0 {
			err = w.add(entering, string(e.Path)+"/")
		}
		return err == nil
	})
	if !whole {
		return cmp.Or(err, errors.New("it is too deep or too full; watch a smaller folder"))
	}
	return nil
}

func (w *watch) add(dir int, prefix string) error {
	if len(w.folders) == maxWatched {
		return fmt.Errorf("it has more than %d folders; watch a smaller one", maxWatched)
	}
	id, err := unix.InotifyAddWatch(w.fd, pathOf(dir), watchedEvents)
	if errors.Is(err, unix.ENOSPC) {
		return errors.New("the kernel allows no more watches; watch a smaller folder")
	} else if err == nil {
		w.folders[int32(id)] = prefix
	}
	return err
}

// relay waits for some events and passes them on.
func (w *watch) relay(events io.Reader) (bytesRead int, _ error) {
	var buf [16 << 10]byte
	n, err := events.Read(buf[:])
	for rest := buf[:n]; err == nil && len(rest) >= unix.SizeofInotifyEvent; {
		field := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
		end := unix.SizeofInotifyEvent + int(field(3))
		err = w.event(int32(field(0)), field(1), field(2), string(bytes.TrimRight(rest[unix.SizeofInotifyEvent:end], "\x00")))
		rest = rest[end:]
	}
	return n, err
}

// relayQueued passes on the events that the kernel holds now, and waits for no more.
func (w *watch) relayQueued() error {
	queued, err := unix.IoctlGetInt(w.fd, unix.TIOCINQ)
	for n := 0; err == nil && queued > 0; queued -= n {
		n, err = w.relay(descriptorReader(w.fd))
	}
	return err
}

// descriptorReader reads past a file's deadline.
type descriptorReader int

func (fd descriptorReader) Read(p []byte) (int, error) {
	n, err := unix.Read(int(fd), p)
	return max(n, 0), err
}

func uploadOf(name string) (replaces, isUpload bool) {
	replaces = strings.HasPrefix(name, uploadPrefix(true))
	return replaces, replaces || strings.HasPrefix(name, uploadPrefix(false))
}

func (w *watch) event(id int32, mask, cookie uint32, name string) error {
	prefix, known := w.folders[id]
	file := prefix + name
	switch replaces, isUpload := uploadOf(name); {
	case mask&unix.IN_Q_OVERFLOW != 0:
		return errors.New("changes came faster than they were read, and some were lost; list the folder, and watch it again")
	case !known:
	case mask&unix.IN_IGNORED != 0:
		delete(w.folders, id)
		if prefix == "" {
			return errors.New("it was removed; make it again, and watch that")
		}
	case name == "": // a folder's own event, which its parent has too
	case isUpload:
		if mask&unix.IN_MOVED_FROM != 0 {
			w.cookie, w.replaces = cookie, replaces
		}
	case mask&unix.IN_MOVED_TO != 0 && cookie != 0 && cookie == w.cookie:
		if !w.replaces {
			w.report(file, protocol.Created)
		}
		w.report(file, protocol.Modified)
	case mask&(unix.IN_CREATE|unix.IN_MOVED_TO) != 0:
		w.report(file, protocol.Created)
		if mask&unix.IN_ISDIR != 0 && w.depth > 1 {
			return w.enterNew(file, mask&unix.IN_CREATE != 0)
		}
	case mask&unix.IN_MODIFY != 0:
		w.report(file, protocol.Modified)
	case mask&unix.IN_ATTRIB != 0:
		w.report(file, protocol.Touched)
	case mask&unix.IN_DELETE != 0:
		w.out.Add(protocol.Entry{Path: protocol.Text(file), Change: protocol.Deleted})
	case mask&unix.IN_MOVED_FROM != 0:
		w.out.Add(protocol.Entry{Path: protocol.Text(file), Change: protocol.Renamed})
		if mask&unix.IN_ISDIR != 0 {
			w.leave(file + "/")
		}
	}
	return nil
}

func (w *watch) enterNew(folder string, fresh bool) error {
	parent, name, err := resolve(w.root+"/"+folder, resolveOptions{})
	if err != nil {
		return nil //nolint:nilerr // it has gone again, which is another event
	}
	defer unix.Close(parent)
	if dir, err := openIn(parent, name, unix.O_RDONLY|unix.O_DIRECTORY); err == nil {
		return w.enter(dir, folder+"/", fresh)
	}
	return nil
}

// leave stops watching a folder that has moved away, and those beneath it.
func (w *watch) leave(gone string) {
	for id, prefix := range w.folders {
		if strings.HasPrefix(prefix, gone) {
			_, _ = unix.InotifyRmWatch(w.fd, uint32(id))
			delete(w.folders, id)
		}
	}
}

func (w *watch) report(file string, change protocol.Change) {
	e, _ := statFile(w.root+"/"+file, w.owners) // with no Detail if it has gone again
	e.Path, e.Change = protocol.Text(file), change
	w.out.Add(e)
}
