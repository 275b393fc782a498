package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// answerTime is long, since a registry that is a cache may first fetch what is asked for.
	answerTime = 2 * time.Minute
	// stallTime is how long an answer that has begun may stand still.
	stallTime    = 30 * time.Second
	maxRedirects = 10
)

// guardedTransport gives up on a peer that falls silent, and refuses plain HTTP
// beyond loopback. The registry client would otherwise fall back to it for any
// private address, credentials included. A failure after it has connected is a brokenError.
type guardedTransport struct {
	next                  http.RoundTripper
	answerTime, stallTime time.Duration
}

func (t guardedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	host := req.URL.Hostname()
	if addr, _ := netip.ParseAddr(host); req.URL.Scheme != "https" && host != "localhost" && !addr.IsLoopback() {
		return nil, fmt.Errorf("%s must speak HTTPS, as it is not on loopback", req.URL.Host)
	}
	var connected atomic.Bool
	ctx, cancel := context.WithCancelCause(req.Context())
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	peer := req.URL.Host // the timer must not read req, which is replaced below
	giveUpAfter := func(limit time.Duration) *time.Timer {
		return time.AfterFunc(limit, func() { cancel(fmt.Errorf("%s sent nothing for %s", peer, limit)) })
	}
	timer := giveUpAfter(t.answerTime)
	req = req.WithContext(ctx)
	var upload *watchedUpload
	if req.Body != nil && req.Body != http.NoBody {
		upload = &watchedUpload{ReadCloser: req.Body, moved: func() { timer.Reset(t.answerTime) }}
		req.Body = upload
	}
	resp, err := t.next.RoundTrip(req)
	upload.stopWatching()
	timer.Stop()
	if err != nil {
		cancel(nil)
		if connected.Load() {
			err = broken(err)
		}
		return nil, err
	}
	resp.Body = &watchedBody{ReadCloser: resp.Body, watch: func() *time.Timer { return giveUpAfter(t.stallTime) }, cancel: cancel}
	return resp, nil
}

// watchedUpload puts off the time for an answer for as long as the request is being taken.
type watchedUpload struct {
	io.ReadCloser
	mu    sync.Mutex
	moved func()
}

func (u *watchedUpload) Read(p []byte) (int, error) {
	u.mu.Lock()
	u.moved()
	u.mu.Unlock()
	return u.ReadCloser.Read(p)
}

// stopWatching is needed because an answer can come before the request has ended.
func (u *watchedUpload) stopWatching() {
	if u != nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.moved = func() {}
	}
}

type watchedBody struct {
	io.ReadCloser
	watch  func() *time.Timer // cancels the request unless it is stopped in time
	cancel context.CancelCauseFunc
}

func (b *watchedBody) Read(p []byte) (int, error) {
	defer b.watch().Stop()
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = broken(err)
	}
	return n, err
}

func (b *watchedBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}

// checkRedirect keeps a registry from sending a download to a private address other than its own.
func checkRedirect(next *http.Request, via []*http.Request) error {
	host := next.URL.Hostname()
	switch {
	case len(via) > maxRedirects:
		return fmt.Errorf("it was redirected more than %d times", maxRedirects)
	case host != via[0].URL.Hostname() && mayBePrivate(host):
		return fmt.Errorf("it was redirected to the private address %s", host)
	}
	return nil
}

// mayBePrivate is false for any name but localhost, to which plain HTTP may go, and for a public address in its usual spelling.
func mayBePrivate(host string) bool {
	if addr, err := netip.ParseAddr(host); err == nil {
		addr = addr.Unmap()
		return addr.IsPrivate() || !addr.IsGlobalUnicast()
	}
	// No name's last label starts with a digit, but resolvers take 127.1 and 0x7f000001 for addresses.
	return host == "localhost" || strings.IndexAny(host[strings.LastIndex(host, ".")+1:], "0123456789") == 0
}
