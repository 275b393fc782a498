package registry

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"time"
)

const stallTimeout = 2 * time.Minute

// guardedTransport gives up on a peer that falls silent, and refuses plain HTTP
// beyond loopback. The registry client would otherwise fall back to it for any
// private address, credentials included.
type guardedTransport struct {
	next     http.RoundTripper
	patience time.Duration
}

func (t guardedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	host := req.URL.Hostname()
	if addr, _ := netip.ParseAddr(host); req.URL.Scheme != "https" && host != "localhost" && !addr.IsLoopback() {
		return nil, fmt.Errorf("%s must speak HTTPS, as it is not on loopback", req.URL.Host)
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	timer := time.AfterFunc(t.patience, func() { cancel(fmt.Errorf("%s sent nothing for %s", req.URL.Host, t.patience)) })
	body := &patientBody{timer: timer, patience: t.patience, cancel: cancel}
	resp, err := t.next.RoundTrip(req.WithContext(ctx))
	timer.Stop()
	if err != nil {
		cancel(nil)
		return nil, err
	}
	body.ReadCloser, resp.Body = resp.Body, body
	return resp, nil
}

type patientBody struct {
	io.ReadCloser
	timer    *time.Timer
	patience time.Duration
	cancel   context.CancelCauseFunc
}

func (b *patientBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.patience)
	defer b.timer.Stop()
	return b.ReadCloser.Read(p)
}

func (b *patientBody) Close() error {
	defer b.cancel(nil)
	return b.ReadCloser.Close()
}
