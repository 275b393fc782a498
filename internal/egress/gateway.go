// Package egress is the host's side of a sandbox's network. It judges each
// stream that the guest's relay opens, reports the decision, and carries what
// is allowed. Everything that it reads from a stream is hostile.
package egress

import (
	"context"
	"crypto/x509"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/relay/link"
	"github.com/sable/sable/internal/wall"
)

// The caps that a zero in Config stands for.
const (
	DefaultMaxConnections = 128
	DefaultMaxBytes       = 10 << 30
)

const (
	// maxMaxConnections keeps the relay's buffers within the guest's headroom.
	maxMaxConnections = 512
	// messageTimeout bounds the wait for the rest of a message that has begun.
	messageTimeout = 30 * time.Second
)

// Config is one sandbox's policy. The zero value denies everything.
type Config struct {
	Allow   []string // HOST[:PORT], *.SUFFIX[:PORT], CIDR[:PORT] or @PRESET
	Pins    []string // NAME:IP
	Secrets []string // NAME@HOST[:PORT][,header=HEADER]

	MaxConnections int   // open at once
	MaxBytes       int64 // both ways together, for the sandbox's life; negative for no cap

	// Record is called with each decision, before the code can see the outcome,
	// and from many goroutines. If it fails, the connection is denied.
	Record func(Decision) error

	// These are for a package index that the operator has configured.

	Private   []string // names that may lead into a private network or to this host, but never to link-local or metadata addresses
	Roots     []byte   // PEM certificates that verify the secrets' hosts, beside the usual ones
	MinMasked int      // a secret shorter than this is not masked in replies
	FetchOnly bool     // secrets go only into GET and HEAD requests

	// The rest stand for the host, and default to the real one.

	// Getenv supplies the secrets' values, HTTPS_PROXY, NO_PROXY and SSL_CERT_FILE.
	Getenv func(name string) string
	// Resolve is given a trailing dot on each name that has more than one label.
	Resolve  func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial     func(ctx context.Context, address string) (net.Conn, error)
	OwnAddrs func() ([]netip.Addr, error)
}

// Gateway serves one sandbox. It is safe for concurrent use.
type Gateway struct {
	cfg     Config
	policy  policy
	secrets []secret
	ca      *authority     // nil without secrets
	proxy   *upstreamProxy // nil without HTTPS_PROXY
	roots   *x509.CertPool // nil for the system's

	ctx    context.Context
	cancel context.CancelFunc
	pace   pacer
	conns  atomic.Int64 // open to the outside
	bytes  atomic.Int64

	// recording is read-locked around cfg.Record, which Close clears.
	recording sync.RWMutex

	mu      sync.Mutex // orders serving.Add with Close
	serving sync.WaitGroup
}

// New checks cfg. It starts no goroutine and does not touch the network.
func New(cfg Config) (*Gateway, error) {
	if cfg.MaxConnections < 0 || cfg.MaxConnections > maxMaxConnections {
		return nil, fault.Invalidf("a cap of %d connections is out of range; give --max-connections from 1 to %d", cfg.MaxConnections, maxMaxConnections)
	}
	g := &Gateway{cfg: cfg.withDefaults()}
	var err error
	if g.policy, err = parsePolicy(cfg.Allow, cfg.Pins); err != nil {
		return nil, err
	}
	if g.secrets, err = parseSecrets(cfg.Secrets, g.policy, g.cfg.Getenv); err != nil {
		return nil, err
	}
	if len(g.secrets) > 0 {
		if g.ca, err = newAuthority(g.secrets); err != nil {
			return nil, fmt.Errorf("make the sandbox's certificate authority: %w", err)
		}
	}
	if len(g.policy.rules) > 0 {
		if g.proxy, err = proxyFromEnv(g.cfg.Getenv); err != nil {
			return nil, err
		}
	}
	if g.ca != nil || g.proxy != nil && g.proxy.url.Scheme == "https" {
		if g.roots, err = loadRoots(g.cfg.Getenv("SSL_CERT_FILE")); err != nil {
			return nil, err
		}
		g.roots = withRoots(g.roots, cfg.Roots)
	}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g, nil
}

func (c Config) withDefaults() Config {
	if c.MaxConnections == 0 {
		c.MaxConnections = DefaultMaxConnections
	}
	if c.MaxBytes == 0 {
		c.MaxBytes = DefaultMaxBytes
	}
	if c.Record == nil {
		c.Record = func(Decision) error { return nil }
	}
	if c.Getenv == nil {
		c.Getenv = os.Getenv
	}
	if c.Resolve == nil {
		c.Resolve = func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		}
	}
	if c.Dial == nil {
		c.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	if c.OwnAddrs == nil {
		c.OwnAddrs = interfaceAddrs
	}
	return c
}

// Guest returns the configuration for the sandbox's relay.
func (g *Gateway) Guest() link.Config {
	cfg := link.Config{MaxConnections: g.cfg.MaxConnections}
	for _, r := range g.policy.rules {
		if r.prefix.IsValid() {
			cfg.Networks = append(cfg.Networks, link.Network{Prefix: r.prefix, Port: r.port})
		}
	}
	if g.ca != nil {
		cfg.CA = g.ca.pem
	}
	return cfg
}

// Routes returns the ranges that rules name, for relay.AddRoutes.
func (g *Gateway) Routes() (prefixes []netip.Prefix) {
	for _, network := range g.Guest().Networks {
		prefixes = append(prefixes, network.Prefix)
	}
	return prefixes
}

// Effective returns the rules with their presets spelled out, and the caps in force.
func (g *Gateway) Effective() (allow []string, maxConnections int, maxBytes int64) {
	return append([]string{}, g.policy.written...), g.cfg.MaxConnections, g.cfg.MaxBytes
}

// SecretNames lists the variables that hold a placeholder.
func (g *Gateway) SecretNames() (names []string) {
	for _, s := range g.secrets {
		names = append(names, s.name)
	}
	return names
}

// Env returns the variables for the code. The proxy is named even when nothing
// is allowed, so that a denial has its port and an address is recorded too.
// runtime is where the code finds the guest's runtime folder.
func (g *Gateway) Env(runtime string) map[string]string {
	const proxy, direct = "http://" + link.ProxyAddr, "localhost,.localhost,127.0.0.1,127.0.0.0/8,::1,0.0.0.0," + wall.Hostname
	env := map[string]string{
		"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy, "NO_PROXY": direct,
		"http_proxy": proxy, "https_proxy": proxy, "no_proxy": direct,
	}
	// pip would spend 8 seconds on asking again for an index that is denied. Its first retry is at once.
	if len(g.policy.rules) == 0 {
		env["PIP_RETRIES"] = "0"
	} else if len(g.policy.ports(host{name: "pypi.org"})) == 0 {
		env["PIP_RETRIES"] = "1"
	}
	if g.ca != nil {
		for _, name := range []string{
			"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "npm_config_cafile",
		} {
			env[name] = path.Join(runtime, link.TrustDir, link.BundleFile)
		}
		env["NODE_EXTRA_CA_CERTS"] = path.Join(runtime, link.TrustDir, link.CAFile)
	}
	for _, s := range g.secrets {
		env[s.name] = s.placeholder
	}
	return env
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
		s := &stream{Conn: link.NewConn(conn), g: g}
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
