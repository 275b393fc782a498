//go:build linux

package netproxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/protocol/egressmsg"
	"github.com/sable/sable/internal/testing/testenv"
)

// sandbox is a relay and its gateway. Every name is public to the gateway, and
// whatever it dials leads to a port of 127.0.0.1.
type sandbox struct {
	gateway *egress.Gateway
	mu      sync.Mutex
	record  []egress.Decision
}

// start maps each port that the gateway dials to a real one.
func start(t *testing.T, cfg egress.Config, ports map[uint16]int) *sandbox {
	t.Helper()
	s := &sandbox{}
	cfg.Record = func(d egress.Decision) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.record = append(s.record, d)
		return nil
	}
	if cfg.Getenv == nil {
		cfg.Getenv = func(string) string { return "" }
	}
	cfg.Resolve = func(context.Context, string) ([]netip.Addr, error) {
		return []netip.Addr{netip.MustParseAddr("203.0.113.7")}, nil
	}
	cfg.Dial = func(_ context.Context, address string) (net.Conn, error) {
		return net.Dial("tcp", fmt.Sprint("127.0.0.1:", ports[netip.MustParseAddrPort(address).Port()]))
	}
	var err error
	if s.gateway, err = egress.New(cfg); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.gateway.Close)
	host, guest := egresstest.Sessions(t)
	go s.gateway.Serve(host.Accept)
	if err := AddRoutes(s.gateway.Routes()); err != nil {
		t.Fatal(err)
	}
	if _, err := Start(s.gateway.Guest(), guest.Open); err != nil {
		t.Fatal(err)
	}
	return s
}

// want checks the record for a decision, and clears it.
func (s *sandbox) want(t *testing.T, host string, port int, allowed bool) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.ContainsFunc(s.record, func(d egress.Decision) bool { return d.Host == host && d.Port == port && d.Allowed == allowed }) {
		t.Errorf("no decision %s:%d %v in %+v", host, port, allowed, s.record)
	}
	s.record = nil
}

func (s *sandbox) shell(t *testing.T, script string, env ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, egressmsg.TrustDir), 0o755); err != nil {
		t.Fatal(err)
	}
	for name, data := range TrustFiles(s.gateway.Guest()) {
		if err := os.WriteFile(filepath.Join(dir, egressmsg.TrustDir, name), data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.CommandContext(ctx, "bash", "-c", script)
	cmd.Dir = dir
	cmd.Env = append(env, "PATH="+os.Getenv("PATH"), "HOME="+dir, "PIP_CONFIG_FILE="+os.DevNull, "PIP_TARGET="+dir)
	for name, value := range s.gateway.Env(dir) {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	out, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func dial(t *testing.T, address string) *net.TCPConn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(20 * time.Second))
	return conn.(*net.TCPConn)
}

func wantEcho(t *testing.T, address string) {
	t.Helper()
	conn := dial(t, address)
	_, _ = io.WriteString(conn, "ping\n")
	_ = conn.CloseWrite()
	if got, err := io.ReadAll(conn); err != nil || string(got) != "ping\n" {
		t.Errorf("%s answered %q, %v", address, got, err)
	}
}

func TestRealClients(t *testing.T) {
	testenv.Slow(t)
	if !alone(t) {
		return
	}
	site := egresstest.NewSite(t, egresstest.Content(), "open.test", "secret.test")
	s := start(t, egress.Config{
		Allow: []string{"open.test", "secret.test"}, Secrets: []string{"KEY@secret.test"},
		Getenv: func(name string) string {
			return map[string]string{"KEY": "real-value", "SSL_CERT_FILE": site.CAFile}[name]
		},
	}, map[uint16]int{80: site.Port, 443: site.TLSPort})
	for _, client := range egresstest.Clients() {
		t.Run(client.Name, func(t *testing.T) {
			_, err := s.shell(t, client.Needs)
			testenv.That(t, err == nil, client.Name)
			for url, port := range map[string]int{"http://open.test": 80, "https://secret.test": 443} {
				if out, err := s.shell(t, client.Script, "URL="+url); err != nil || !strings.HasSuffix(out, egresstest.Greeting) {
					t.Errorf("%s: %v\n%s", url, err, out)
				}
				s.want(t, url[strings.LastIndex(url, "/")+1:], port, true)
			}
		})
	}
	t.Run("TLS that is not opened", func(t *testing.T) {
		const script = `curl -fsS --cacert "$CA" https://open.test/hello && curl -fsS --cacert "$CA" --noproxy '*' https://open.test/hello`
		if out, err := s.shell(t, script, "CA="+site.CAFile); out != egresstest.Greeting+egresstest.Greeting {
			t.Errorf("%v\n%s", err, out)
		}
	})
}

func TestADeniedLookupIsRecordedEachTime(t *testing.T) {
	if !alone(t) {
		return
	}
	s := start(t, egress.Config{}, nil)
	for range 2 {
		_, err := net.LookupHost("Denied.test")
		if dns, ok := errors.AsType[*net.DNSError](err); !ok || !dns.IsNotFound {
			t.Errorf("got %v", err)
		}
		s.want(t, "denied.test", 0, false)
	}
}

func TestTheSandboxsOwnNamesAreNotEgress(t *testing.T) {
	if !alone(t) {
		return
	}
	s := start(t, egress.Config{}, nil)
	if addrs, err := net.LookupHost("app.localhost"); err != nil || !slices.Contains(addrs, "127.0.0.1") {
		t.Errorf("got %v, %v", addrs, err)
	}
	_, _ = net.LookupAddr("127.0.0.9")
	s.gateway.Close()
	if s.record != nil {
		t.Errorf("recorded %+v", s.record)
	}
}

func TestRawSocketsReachNamesAndAddresses(t *testing.T) {
	if !alone(t) {
		return
	}
	echo := egresstest.ServeTCP(t, egresstest.Echo)
	s := start(t, egress.Config{Allow: []string{"db.test:5432", "127.0.0.1:7000", "203.0.113.9:7001", "198.51.100.0/24:7002"}},
		map[uint16]int{5432: echo, 7000: echo, 7001: echo, 7002: echo})
	for host, port := range map[string]int{"db.test": 5432, "127.0.0.1": 7000, "203.0.113.9": 7001, "198.51.100.200": 7002} {
		wantEcho(t, fmt.Sprint(host, ":", port))
		s.want(t, host, port, true)
	}
	if _, err := net.Dial("tcp", "db.test:5433"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("another port: %v", err)
	}
}

func TestAWildcardDoesNotExhaustListeners(t *testing.T) {
	if !alone(t) {
		return
	}
	start(t, egress.Config{Allow: []string{"*.test:7000"}}, map[uint16]int{7000: egresstest.ServeTCP(t, egresstest.Echo)})
	first, err := net.LookupHost("first.test")
	if err != nil {
		t.Fatal(err)
	}
	for i := range maxNamePorts {
		if addrs, err := net.LookupHost(fmt.Sprintf("n%d.test", i)); err != nil || addrs[0] == first[0] {
			t.Fatalf("name %d: %v, %v", i, addrs, err)
		}
	}
	if _, err := net.Dial("tcp", first[0]+":7000"); !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("the oldest address: %v", err)
	}
	wantEcho(t, "first.test:7000")
}

func TestANameNeverLeadsToTheCodesOwnServer(t *testing.T) {
	if !alone(t) {
		return
	}
	s := start(t, egress.Config{Allow: []string{"db.test:7000"}}, map[uint16]int{7000: egresstest.ServeTCP(t, egresstest.Echo)})
	own, err := net.Listen("tcp4", ":7000")
	if err != nil {
		t.Fatal(err)
	}
	if addrs, err := net.LookupHost("db.test"); err == nil {
		t.Errorf("the name leads to %v", addrs)
	}
	s.want(t, "db.test", 0, false)
	_ = own.Close()
	wantEcho(t, "db.test:7000")
}

func TestACutReachesTheClientAsAReset(t *testing.T) {
	if !alone(t) {
		return
	}
	start(t, egress.Config{Allow: []string{"db.test:7000"}, MaxBytes: 100_000},
		map[uint16]int{7000: egresstest.ServeTCP(t, func(c *net.TCPConn) { _, _ = io.Copy(io.Discard, c) })})
	conn := dial(t, "db.test:7000")
	var err error
	for block := make([]byte, 64<<10); err == nil; { // bounded by the deadline
		_, err = conn.Write(block)
	}
	if !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the upload ended with %v", err)
	}
}

func TestALongReplyOutlivesItsServer(t *testing.T) {
	if !alone(t) {
		return
	}
	const size = 8 << 20
	start(t, egress.Config{Allow: []string{"db.test:7000"}},
		map[uint16]int{7000: egresstest.ServeTCP(t, func(c *net.TCPConn) { _, _ = c.Write(make([]byte, size)) })})
	for _, halfClose := range []bool{false, true} {
		conn := dial(t, "db.test:7000")
		if halfClose {
			_ = conn.CloseWrite()
		}
		if n, err := io.Copy(io.Discard, conn); n != size || err != nil {
			t.Errorf("got %d bytes, %v", n, err)
		}
	}
}

func TestTheRelayStaysLight(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for name := range strings.FieldsSeq(string(out)) {
		if name == "net/http" || strings.HasPrefix(name, "crypto") {
			t.Errorf("the guest would import %s", name)
		}
	}
}
