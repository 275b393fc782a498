package httpapi

import (
	"container/list"
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/service"
)

const (
	// keyGrace is how long a new connection has to show a key before it may lose its place to a newer one.
	keyGrace = 250 * time.Millisecond
	// fewConnections is how many a tenant may have even when the others have taken all the rest.
	fewConnections = 4
)

// holder is whom a connection is counted against. The zero value stands for all who have shown no key.
type holder struct {
	tenant string
	// visitor is for the port proxy. Visitors are kept apart from their tenant, or a shared URL could lock it out.
	visitor bool
}

// connections shares the server's descriptors among the clients of all its listeners.
//
// A connection is keyless until a request on it shows a key or a port's token,
// whatever else it does: a TLS handshake, slow headers, a refusal, a health check. When
// there are too many of those, the oldest is closed. A tenant that has too many loses
// its idle ones, and is refused if none is idle.
type connections struct {
	most service.Descriptors

	mu    sync.Mutex
	all   map[net.Conn]*connection
	held  map[holder]*list.List // of *connection, oldest first
	freed chan struct{}         // a keyless connection has made way
}

type connection struct {
	net.Conn
	accepted time.Time
	holder   holder
	place    *list.Element // nil once it is forgotten
	idle     bool          // between requests
	hijacked bool
}

type connectionKey struct{}

func newConnections(most service.Descriptors) *connections {
	return &connections{most: most, all: map[net.Conn]*connection{}, held: map[holder]*list.List{}, freed: make(chan struct{}, 1)}
}

// accept is an http.Server's ConnContext. That runs in the loop that accepts, so
// while it waits for room, further clients queue in the kernel and take no descriptor.
func (t *connections) accept(ctx context.Context, conn net.Conn) context.Context {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.count(holder{}) >= t.most.Keyless {
		oldest := t.held[holder{}].Front().Value.(*connection)
		wait := keyGrace - time.Since(oldest.accepted)
		if wait <= 0 {
			t.close(oldest)
			continue
		}
		t.mu.Unlock()
		select {
		case <-t.freed:
		case <-time.After(wait):
		}
		t.mu.Lock()
	}
	c := &connection{Conn: conn, accepted: time.Now()}
	t.all[conn] = c
	t.list(c, holder{})
	return context.WithValue(ctx, connectionKey{}, c)
}

// changed is an http.Server's ConnState.
func (t *connections) changed(conn net.Conn, state http.ConnState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.all[conn]
	if c == nil {
		return
	}
	c.idle, c.hijacked = state == http.StateIdle, state == http.StateHijacked
	if state == http.StateClosed {
		t.forget(c)
	}
}

// handle forgets a hijacked connection when its handler returns, since net/http does not report its end.
func (t *connections) handle(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			if c := r.Context().Value(connectionKey{}).(*connection); c.hijacked {
				t.forget(c)
			}
		}()
		next.ServeHTTP(w, r)
	})
}

// claim counts a request's connection against a holder, or refuses the request and leaves the connection as it was.
// The operator is never refused.
func (t *connections) claim(r *http.Request, h holder, operator bool) error {
	c, ok := r.Context().Value(connectionKey{}).(*connection)
	t.mu.Lock()
	defer t.mu.Unlock()
	if !ok || c.place == nil {
		return nil
	}
	c.idle = false
	if c.holder != h && !t.makeRoom(h) && !operator {
		return api.Overloaded.Errorf("you have %d connections in use, and the server may open too few files for more; wait for one, or ask the operator to raise its `ulimit -n`", t.count(h))
	}
	t.unlist(c)
	t.list(c, h)
	return nil
}

// makeRoom reports whether a holder may have one more connection, and closes an idle one if that takes it.
func (t *connections) makeRoom(h holder) bool {
	share := t.most.Keyed / 2
	if h.visitor {
		share /= 2
	}
	if t.count(h) >= max(share, 1) {
		return t.closeIdle(h)
	}
	if len(t.all)-t.count(holder{}) < t.most.Keyed {
		return true
	}
	for other := range t.held {
		if other != (holder{}) && t.count(other) >= t.count(h) && t.closeIdle(other) {
			return true
		}
	}
	return t.count(h) < fewConnections
}

// closeIdle closes the connection that a holder has used least lately, of those between requests.
func (t *connections) closeIdle(h holder) bool {
	for place := t.held[h].Front(); place != nil; place = place.Next() {
		if c := place.Value.(*connection); c.idle {
			t.close(c)
			return true
		}
	}
	return false
}

func (t *connections) close(c *connection) {
	t.forget(c)
	conn := c.Conn
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn() // its own Close would wait to tell the client
	}
	conn.Close()
}

func (t *connections) forget(c *connection) {
	if c.place != nil {
		t.unlist(c)
		delete(t.all, c.Conn)
	}
}

func (t *connections) count(h holder) int {
	if held := t.held[h]; held != nil {
		return held.Len()
	}
	return 0
}

func (t *connections) list(c *connection, h holder) {
	if t.held[h] == nil {
		t.held[h] = list.New()
	}
	c.holder, c.place = h, t.held[h].PushBack(c)
}

func (t *connections) unlist(c *connection) {
	t.held[c.holder].Remove(c.place)
	c.place = nil
	if c.holder == (holder{}) {
		select {
		case t.freed <- struct{}{}:
		default:
		}
	}
}
