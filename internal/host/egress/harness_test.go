package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

const (
	public      = "203.0.113.7"
	ownAddr     = "198.51.100.9"
	testTimeout = 20 * time.Second
)

// rig is a gateway whose resolver and dialer are the test's. Whatever address
// the gateway dials, the connection goes to 127.0.0.1.
type rig struct {
	*Gateway
	t     *testing.T
	site  *egresstest.Site // on ports 80 and 443
	mux   *http.ServeMux
	guest *yamux.Session

	mu        sync.Mutex
	addrs     map[string][]string // by name; any other name is public
	decisions []Decision
	lookups   []string
	dials     []string
}

func newRig(t *testing.T, cfg Config, env ...string) *rig {
	t.Helper()
	r := &rig{t: t, mux: egresstest.Content(), addrs: map[string][]string{}}
	r.site = egresstest.NewSite(t, r.mux, "api.test", "other.test", "proxy.test")
	env = append(env, "SSL_CERT_FILE="+r.site.CAFile)
	cfg.Getenv = func(name string) string { return lookupEnv(env, name) }
	cfg.OwnAddrs = func() ([]netip.Addr, error) { return []netip.Addr{netip.MustParseAddr(ownAddr)}, nil }
	cfg.Resolve, cfg.Dial = r.resolve, r.dial
	if cfg.Record == nil {
		cfg.Record = func(d Decision) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.decisions = append(r.decisions, d)
			return nil
		}
	}
	var err error
	if r.Gateway, err = New(cfg); err != nil {
		t.Fatal(err)
	}
	var host *yamux.Session
	host, r.guest = egresstest.Sessions(t)
	go r.Serve(host.Accept)
	t.Cleanup(r.Close)
	return r
}

func lookupEnv(env []string, name string) string {
	for _, entry := range env {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

func (r *rig) resolve(_ context.Context, name string) ([]netip.Addr, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lookups = append(r.lookups, name)
	texts, known := r.addrs[strings.TrimSuffix(name, ".")]
	if !known {
		texts = []string{public}
	}
	var addrs []netip.Addr
	for _, text := range texts {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	return addrs, nil
}

func (r *rig) dial(_ context.Context, address string) (net.Conn, error) {
	r.mu.Lock()
	r.dials = append(r.dials, address)
	r.mu.Unlock()
	host, port, _ := net.SplitHostPort(address)
	switch {
	case host == "203.0.113.99":
		return nil, errors.New("refused")
	case port == "80":
		port = fmt.Sprint(r.site.Port)
	case port == "443":
		port = fmt.Sprint(r.site.TLSPort)
	}
	return net.Dial("tcp", "127.0.0.1:"+port)
}

func (r *rig) point(name string, addrs ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.addrs[name] = addrs
}

// seen returns and forgets what the gateway has looked up and dialled.
func (r *rig) seen() (lookups, dials []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	lookups, dials, r.lookups, r.dials = r.lookups, r.dials, nil, nil
	return lookups, dials
}

// wantDenial checks the record for a denial of host whose reason has words.
func (r *rig) wantDenial(host, words string) {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.ContainsFunc(r.decisions, func(d Decision) bool {
		return !d.Allowed && d.Host == host && strings.Contains(d.Reason, words)
	}) {
		r.t.Errorf("no denial of %s for %q in %+v", host, words, r.decisions)
	}
	r.decisions = nil
}

func (r *rig) open(req egressmsg.Request) *egressmsg.Conn {
	r.t.Helper()
	raw, err := r.guest.Open()
	if err != nil {
		r.t.Fatal(err)
	}
	conn := egressmsg.NewConn(raw)
	r.t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(testTimeout))
	if err := req.Write(conn); err != nil {
		r.t.Fatal(err)
	}
	return conn
}

func (r *rig) ask(req egressmsg.Request) (*egressmsg.Conn, egressmsg.Reply) {
	r.t.Helper()
	conn := r.open(req)
	reply, err := egressmsg.ReadReply(conn)
	if err != nil {
		r.t.Fatal(err)
	}
	return conn, reply
}

func (r *rig) reaches(host string, port int) bool {
	r.t.Helper()
	conn, reply := r.ask(egressmsg.Request{Op: egressmsg.OpConnect, Host: host, Port: uint16(port)})
	_ = conn.Close()
	return reply.OK
}

func (r *rig) mustConnect(host string, port int) *egressmsg.Conn {
	r.t.Helper()
	conn, reply := r.ask(egressmsg.Request{Op: egressmsg.OpConnect, Host: host, Port: uint16(port)})
	if !reply.OK {
		r.t.Fatalf("%s:%d is refused", host, port)
	}
	return conn
}

func (r *rig) proxyConn() *egressmsg.Conn { return r.open(egressmsg.Request{Op: egressmsg.OpProxy}) }

// client goes through the proxy, and trusts the site and the sandbox's CA.
func (r *rig) client() *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(r.site.CA + r.Guest().CA))
	return &http.Client{Timeout: testTimeout, Transport: &http.Transport{
		Proxy:           http.ProxyURL(&url.URL{Scheme: "http", Host: egressmsg.ProxyAddr}),
		DialContext:     func(context.Context, string, string) (net.Conn, error) { return r.proxyConn(), nil },
		TLSClientConfig: &tls.Config{RootCAs: roots},
	}}
}

// do sends a request with headers given as name, value, name, value.
func do(t *testing.T, c *http.Client, method, url, body string, headers ...string) (*http.Response, string) {
	t.Helper()
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := c.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	return resp, readBody(t, resp)
}

// exchange sends raw bytes and reads one reply.
func exchange(t *testing.T, conn net.Conn, request string) (*http.Response, string) {
	t.Helper()
	send(t, conn, request)
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	return resp, readBody(t, resp)
}

func readBody(t *testing.T, resp *http.Response) string {
	t.Helper()
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

func send(t *testing.T, w io.Writer, text string) {
	t.Helper()
	if _, err := io.WriteString(w, text); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Fatalf("read %q, %v; want %q", got[:n], err, want)
	}
}

func wantCut(t *testing.T, r io.Reader) {
	t.Helper()
	if n, err := io.Copy(io.Discard, r); !errors.Is(err, egressmsg.ErrReset) {
		t.Fatalf("the connection ended with %v after %d bytes; want it cut", err, n)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never true: %s", what)
		}
	}
}

func allow(rules ...string) Config { return Config{Allow: rules} }

func at(host string, port int) string { return fmt.Sprintf("%s:%d", host, port) }
