package egress

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
)

// The caps that a zero in Config stands for.
const (
	// DefaultMaxConnections is for a Config that names none.
	DefaultMaxConnections = 128
	defaultMaxBytes       = 10 << 30
)

// Config is one sandbox's policy. The zero value denies everything.
type Config struct {
	Allow   []string // HOST[:PORT], *.SUFFIX[:PORT], CIDR[:PORT], @PRESET, @internet[:PORT] or !CIDR[:PORT]
	Most    []string // the rules within which Allow and all later ones lie; by default Allow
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

func (c Config) withDefaults() Config {
	c.MaxConnections = cmp.Or(c.MaxConnections, DefaultMaxConnections)
	c.MaxBytes = cmp.Or(c.MaxBytes, defaultMaxBytes)
	if len(c.Most) == 0 {
		c.Most = c.Allow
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
