package agent

import (
	"maps"
	"sync"

	"github.com/sable/sable/internal/protocol"
)

// earlier sends the host what background jobs and threads write between calls. See protocol.OpEarlier.
type earlier struct {
	opened, finished chan struct{}
	conn             *protocol.Conn // set before opened is closed

	// sourcesMu is taken before a pump's mutex, and that before sendMu.
	sourcesMu sync.Mutex
	sources   map[*process]bool // their calls are over, and their pipes are still open

	sendMu   sync.Mutex
	unmarked bool     // something has been sent since the last mark
	midLine  *process // its latest report has not been sent whole
}

func newEarlier() *earlier {
	return &earlier{opened: make(chan struct{}), finished: make(chan struct{}), sources: map[*process]bool{}}
}

// serve holds the host's stream open until finish.
func (e *earlier) serve(conn *protocol.Conn) {
	e.conn = conn
	close(e.opened)
	<-e.finished
}

// send blocks while the host is behind, which slows the writer as a full pipe does.
func (e *earlier) send(from *process, kind protocol.Kind, data []byte) {
	if len(data) == 0 {
		return
	}
	<-e.opened
	e.sendMu.Lock()
	defer e.sendMu.Unlock()
	e.unmarked = true
	if kind == protocol.KindReport {
		if e.midLine != nil && e.midLine != from {
			_ = e.conn.Send(kind, []byte("\n")) // the host then reports a cut, rather than join two reports
		}
		e.midLine = nil
		if data[len(data)-1] != '\n' {
			e.midLine = from
		}
	}
	_ = e.conn.Send(kind, data) // fails only if the host has gone
}

// adopt takes over the output of a process whose call is over.
func (e *earlier) adopt(p *process) {
	if p.drain() {
		return
	}
	p.attach(func(kind protocol.Kind, data []byte) { e.send(p, kind, data) })
	e.sourcesMu.Lock()
	defer e.sourcesMu.Unlock()
	e.sources[p] = true
}

// release undoes adopt, before an interpreter's next cell attaches to it.
func (e *earlier) release(p *process) {
	e.sourcesMu.Lock()
	defer e.sourcesMu.Unlock()
	delete(e.sources, p)
}

// drain sends all that has been written so far.
func (e *earlier) drain() {
	e.sourcesMu.Lock()
	defer e.sourcesMu.Unlock()
	maps.DeleteFunc(e.sources, func(p *process, _ bool) bool { return p.drain() })
}

// mark gives all that has been written so far to a call's result, and reports whether there was any.
func (e *earlier) mark(call uint64) bool {
	e.drain()
	e.sendMu.Lock()
	defer e.sendMu.Unlock()
	if !e.unmarked {
		return false
	}
	e.unmarked = false
	return e.conn.SendJSON(protocol.KindMark, protocol.Mark{Call: call}) == nil
}

// idle reports whether nothing waits for a result, and nothing more can come.
func (e *earlier) idle() bool {
	e.sourcesMu.Lock()
	defer e.sourcesMu.Unlock()
	e.sendMu.Lock()
	defer e.sendMu.Unlock()
	return len(e.sources) == 0 && !e.unmarked
}

// finish sends what is left and ends the stream. Call it once all the code has ended.
func (e *earlier) finish() {
	e.drain()
	close(e.finished)
}
