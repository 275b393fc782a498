package httpapi

import (
	"context"
	"io"
	"net/http"
	"time"
)

// An answer is early if it begins before the request's body has ended. On HTTP/1, net/http then takes
// the rest of a small body away from the handler, and closes the connection on a large one. The first
// cuts a proxied request. The second resets the connection, which loses the answer for many clients.

// smallBody is the most that net/http reads and drops to keep a connection open.
const smallBody = 256 << 10

// answerEarly prepares an early answer, just before its status is written.
func (w *response) answerEarly() {
	if w.body.http1 && (w.proxied || w.body.length < 0 || w.body.length > smallBody) {
		// The handler keeps the body. The connection is not used again, since the body may never end.
		w.duplex = true
		_ = w.control.EnableFullDuplex()
		w.Header().Set("Connection", "close")
		return
	}
	if !w.proxied {
		// net/http reads the rest of the body before it answers, and would wait for ever.
		_ = w.control.SetReadDeadline(time.Now().Add(w.stallTimeout / 10))
	}
}

// dropBody ends the body of a request that was answered early. If the answer is complete, it sends
// that and then drops what the client still sends, for up to linger: some clients read nothing until they have sent all.
func (w *response) dropBody(stop context.Context, linger time.Duration) {
	if !w.duplex {
		return
	}
	w.body.stop()
	// An answer of unknown length ends only when the handler returns, so its client must not be kept waiting.
	if !w.proxied && w.Header().Get("Content-Length") != "" && w.FlushError() == nil {
		end := time.Now().Add(linger)
		for stop.Err() == nil && time.Now().Before(end) {
			_ = w.control.SetReadDeadline(time.Now().Add(min(w.stallTimeout, time.Until(end))))
			if _, err := io.CopyN(io.Discard, w.body.ReadCloser, writeChunk); err != nil {
				break
			}
		}
	}
	_ = w.control.SetReadDeadline(time.Now()) // net/http reads on after the handler
}

// stop interrupts a read that another goroutine has begun, as a proxy's does, and refuses later ones.
func (b *requestBody) stop() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopped = true
	_ = b.control.SetReadDeadline(time.Now())
}

// setDeadline bounds the next read, and fails once the body is stopped.
func (b *requestBody) setDeadline(t time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopped {
		return http.ErrBodyReadAfterClose
	}
	_ = b.control.SetReadDeadline(t)
	return nil
}
