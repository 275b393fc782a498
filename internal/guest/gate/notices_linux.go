package gate

import (
	"encoding/binary"
	"errors"
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// notice tells the kernel to forget a name in a folder or, without a name, what it has of an inode.
type notice struct {
	folder *folder
	node   uint64
	name   string
	// link, for an inode, is its name. The kernel may still be taking in the reply that told it of the inode.
	link link
}

// notices sends them in order. A notice waits for the kernel's locks, whose holder may be waiting for the gate, so it has a thread of its own.
type notices struct {
	mu      sync.Mutex
	changed sync.Cond
	queue   []notice
	queued  map[notice]bool
	sending bool
	stopped bool
}

func (q *notices) start() {
	q.changed.L, q.queued = &q.mu, map[notice]bool{}
	go func() {
		q.mu.Lock()
		for {
			for len(q.queue) == 0 {
				q.changed.Broadcast()
				q.changed.Wait()
			}
			next := q.queue[0]
			q.queue, q.sending = q.queue[1:], true
			delete(q.queued, next)
			q.mu.Unlock()
			next.send()
			q.mu.Lock()
			q.sending = false
		}
	}()
}

func (q *notices) add(n notice) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.stopped && !q.queued[n] {
		q.queue, q.queued[n] = append(q.queue, n), true
		q.changed.Broadcast()
	}
}

// wait returns when the kernel has had them all.
func (q *notices) wait() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.queue) > 0 || q.sending {
		q.changed.Wait()
	}
}

func (q *notices) stop() {
	q.mu.Lock()
	q.stopped, q.queue = true, nil
	q.mu.Unlock()
	q.wait()
}

func (n notice) send() {
	if n.name != "" {
		body, _ := binary.Append(nil, binary.NativeEndian, fuse.NotifyInvalEntryOut{Parent: n.node, NameLen: uint32(len(n.name))})
		_ = n.folder.send(-fuse.NOTIFY_INVAL_ENTRY, 0, append(append(body, n.name...), 0)) // the kernel may have forgotten it already
		return
	}
	body, _ := binary.Append(nil, binary.NativeEndian, fuse.NotifyInvalInodeOut{Ino: n.node})
	if err := n.folder.send(-fuse.NOTIFY_INVAL_INODE, 0, body); errors.Is(err, unix.ENOENT) && n.link.dir != nil {
		notice{folder: n.folder, node: n.link.dir.id, name: n.link.name}.send()
		_ = n.folder.send(-fuse.NOTIFY_INVAL_INODE, 0, body)
	}
}

func (f *folder) forgetName(dir *node, name string) {
	f.g.notices.add(notice{folder: f, node: dir.id, name: name})
}

func (f *folder) forgetContent(n *node) {
	about := notice{folder: f, node: n.id}
	if len(n.links) > 0 && n.dir == nil {
		about.link = n.links[0]
	}
	f.g.notices.add(about)
}
