// Package egress is the host's side of a sandbox's network. It judges each
// stream that the guest's relay opens, reports the decision, and carries what
// is allowed. Everything that it reads from a stream is hostile.
//
// A secret's value is masked in a header, a body or a WebSocket message, in these forms:
//
//   - Escaped, in any mix and three deep: backslash escapes (JSON, C, Python, JavaScript), URL encoding, HTML entities,
//     quoted-printable.
//   - Encoded, and then perhaps escaped or wrapped: base64 in both alphabets and at any offset, as in Basic
//     credentials; base32; hex.
//   - From 12 bytes on: also in another case, in UTF-16, across a line end, as spaced hex, and as a list of byte
//     values.
//   - Compressed: Sable asks for no compression, and undoes gzip, deflate, br and zstd. A reply in any other, or a
//     range of a compressed one, gets status 502.
//
// Replies still stream: only bytes that could begin the value wait for the next. Up to three digits of an encoded value
// can go on first, where a chunk ends just after them and a space or a line end.
//
// Only the whole value is masked, since masking parts would let the code find the rest by trial. What is decompressed
// to be masked counts as traffic. Decisions are slowed after a burst, which bounds the growth of the audit log.
package egress

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

const (
	// maxMaxConnections keeps the relay's buffers within the guest's headroom.
	maxMaxConnections = 512
	// messageTimeout bounds the wait for the rest of a message that has begun.
	messageTimeout = 30 * time.Second
	// Decisions past a burst are slowed, never dropped, which bounds how fast the code can fill the audit log.
	decisionBurst, decisionsPerSecond = 4096, 200
)

// Gateway serves one sandbox. It is safe for concurrent use.
type Gateway struct {
	cfg     Config
	most    policy                 // the operator's
	policy  atomic.Pointer[policy] // in force
	secrets []secret
	ca      *authority     // nil without secrets
	proxy   *upstreamProxy // nil without HTTPS_PROXY
	roots   *x509.CertPool // nil for the system's

	ctx       context.Context
	cancel    context.CancelFunc
	decisions *rate.Limiter
	conns     atomic.Int64 // open to the outside
	bytes     atomic.Int64

	opening sync.Mutex // orders new connections with a change of rules
	open    map[*outbound]bool

	// recording is read-locked around cfg.Record, which Close clears.
	recording sync.RWMutex

	mu      sync.Mutex // orders serving.Add with Close
	serving sync.WaitGroup
}

// New checks cfg. It starts no goroutine and does not touch the network.
func New(cfg Config) (*Gateway, error) {
	if cfg.MaxConnections < 0 || cfg.MaxConnections > maxMaxConnections {
		return nil, errdefs.Invalidf("a cap of %d connections is out of range; give {Network.MaxConnections} from 1 to %d", cfg.MaxConnections, maxMaxConnections)
	}
	g := &Gateway{cfg: cfg.withDefaults(), decisions: rate.NewLimiter(decisionsPerSecond, decisionBurst), open: map[*outbound]bool{}}
	var err error
	if g.most, err = parsePolicy(g.cfg.Most, cfg.Pins); err != nil {
		return nil, err
	}
	first, err := g.most.narrowed(cfg.Allow)
	if err != nil {
		return nil, err
	}
	g.policy.Store(first)
	if g.secrets, err = parseSecrets(cfg.Secrets, g.most, g.cfg.Getenv); err != nil {
		return nil, err
	}
	if len(g.secrets) > 0 {
		if g.ca, err = newAuthority(g.secrets); err != nil {
			return nil, fmt.Errorf("make the sandbox's certificate authority: %w", err)
		}
	}
	if len(g.most.rules) > 0 {
		if g.proxy, err = proxyFromEnv(g.cfg.Getenv); err != nil {
			return nil, err
		}
	}
	if g.ca != nil || g.proxy != nil && g.proxy.url.Scheme == "https" {
		if g.roots, err = loadRoots(g.cfg.Getenv("SSL_CERT_FILE"), cfg.Roots); err != nil {
			return nil, err
		}
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g, nil
}

// Effective is a gateway's policy, with its presets spelled out and its defaults filled in. The lists are the caller's own.
type Effective struct {
	Allow, Most    []string
	Secrets        []string // those whose hosts Allow has
	MaxConnections int
	MaxBytes       int64
}

// Effective returns what is in force.
func (g *Gateway) Effective() Effective { return g.effective(g.policy.Load()) }

func (g *Gateway) effective(p *policy) Effective {
	e := Effective{
		Allow: append([]string{}, p.written...), Most: append([]string{}, g.most.written...), Secrets: []string{},
		MaxConnections: g.cfg.MaxConnections, MaxBytes: g.cfg.MaxBytes,
	}
	for i, s := range g.secrets {
		if p.reaches(s.to) {
			e.Secrets = append(e.Secrets, g.cfg.Secrets[i])
		}
	}
	return e
}

// Serve handles the streams that the guest opens, until accept fails or the
// gateway is closed. Closing a stream must end only its sending side.
//
// A stream counts until the guest has closed it too, since until then the
// multiplexer buffers for it. The bound is above what the relay opens, so only
// a guest that has been taken over is kept waiting.
func (g *Gateway) Serve(accept func() (net.Conn, error)) {
	slots := make(chan struct{}, 2*g.cfg.MaxConnections+128)
	for {
		select {
		case slots <- struct{}{}:
		case <-g.ctx.Done():
			return
		}
		conn, err := accept()
		if err != nil {
			return
		}
		s := &stream{Conn: egressmsg.NewConn(conn), g: g}
		s.ctx, s.cancel = context.WithCancel(g.ctx)
		context.AfterFunc(s.ctx, func() { _ = s.Close() })
		if !g.enter() {
			return
		}
		go func() {
			defer context.AfterFunc(g.ctx, s.Abandon)()
			s.serve()
			s.cancel()
			g.serving.Done()
			<-s.Gone()
			<-slots
		}()
	}
}

// DialProxy connects the host itself to the proxy that the code has, for a download that is made in the code's place.
func (g *Gateway) DialProxy() (net.Conn, error) {
	ours, theirs := net.Pipe()
	go g.Serve(func() (conn net.Conn, err error) {
		if conn, theirs = theirs, nil; conn == nil {
			err = net.ErrClosed
		}
		return conn, err
	})
	conn := egressmsg.NewConn(ours)
	stop := context.AfterFunc(g.ctx, func() { _ = conn.Close() })
	defer stop()
	return conn, egressmsg.Request{Op: egressmsg.OpProxy}.Write(conn)
}

func (g *Gateway) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.serving.Add(1)
	return true
}

// Cut ends every connection without waiting, so Record may call it. Call it
// before the session is closed.
func (g *Gateway) Cut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel()
}

// Close is Cut, and waits for the connections' handlers. Record is not called
// after it returns. Closing twice is harmless.
func (g *Gateway) Close() {
	g.Cut()
	g.serving.Wait()
	g.recording.Lock()
	defer g.recording.Unlock()
	g.cfg.Record = nil
}
