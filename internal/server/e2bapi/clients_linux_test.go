package e2bapi_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/testing/testenv"
)

const domain = "sable.localhost"

var (
	python      = []string{"/usr/bin/python3", "-B", "testdata/client.py", "sync"}
	asyncPython = []string{"/usr/bin/python3", "-B", "testdata/client.py", "async"}
	javaScript  = []string{"node", "testdata/client.cjs"}
)

func clients(t *testing.T) string {
	dir := os.Getenv("SABLE_TEST_E2B_CLIENTS")
	testenv.That(t, dir != "", "SABLE_TEST_E2B_CLIENTS=$(rigs/e2b-clients)")
	testenv.PythonModules(t, "pandas", "matplotlib", "PIL")
	return dir
}

// drive runs a client's cases, by default all. It inherits no variable that could lead it elsewhere.
func drive(t *testing.T, name string, s *server, tenant string, env, argv []string, cases ...string) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		cmd := exec.CommandContext(ctx, testenv.Program(t, argv[0]), append(argv[1:len(argv):len(argv)], cases...)...)
		cmd.Env = append([]string{
			"PYTHONPATH=" + filepath.Join(clients(t), "python"), "NODE_PATH=" + filepath.Join(clients(t), "node_modules"),
			"E2B_API_KEY=" + must(s.Key(tenant)), "HTTPS_PROXY=" + tunnel(t, s),
		}, env...)
		if out, err := cmd.CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "done\n") {
			t.Errorf("%v\n%s", err, out)
		}
	})
}

// tunnel is Python's way to every https address. It stands in for DNS, and leads only to s.
func tunnel(t *testing.T, s *server) string {
	_, address, _ := strings.Cut(s.URL, "//")
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || !strings.HasSuffix(r.URL.Hostname(), "."+domain) {
			t.Errorf("a client tried to reach %s", r.Host)
			http.NotFound(w, r)
			return
		}
		far := must(net.Dial("tcp", address))
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near); far.Close() }()
		_, _ = io.Copy(near, far)
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}

func byURL(s *server) []string { return []string{"E2B_API_URL=" + s.URL, "E2B_SANDBOX_URL=" + s.URL} }

func TestOfficialClients(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	clients(t)
	s := serve(t, `
templates: {default: {backend: native}, open: {backend: native, allow_hosts: ["@internet"]}}
tenants: {sync: {templates: [default, open]}, async: {templates: [default, open]}, js: {templates: [default, open]}}`)
	drive(t, "python", s, "sync", byURL(s), python)
	drive(t, "async python", s, "async", byURL(s), asyncPython)
	drive(t, "javascript", s, "js", byURL(s), javaScript)
	_, example, _ := strings.Cut(string(must(os.ReadFile("../../../docs/guides/migrate.md"))), "```python\n")
	example, _, _ = strings.Cut(example, "```")
	drive(t, "the manual", s, "manual", byURL(s), []string{python[0], "-B", "-c", example + "assert not sandbox.is_running(); print('done')"})
}

// With only E2B_DOMAIN, the SDKs use TLS and a name for each port of each sandbox.
func TestOfficialClientsByName(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	clients(t)
	authority, cert, key := certify(t, "*."+domain)
	s := serve(t, "templates: {default: {backend: native}}", "--tls-cert", cert, "--tls-key", key)
	env := []string{"E2B_DOMAIN=" + domain + s.URL[strings.LastIndex(s.URL, ":"):], "SSL_CERT_FILE=" + authority, "NODE_EXTRA_CA_CERTS=" + authority}
	drive(t, "python", s, "sync", env, python, "lifecycle", "commands", "files", "ports")
	drive(t, "async python", s, "async", env, asyncPython, "pause", "terminal", "watch")
	drive(t, "javascript", s, "js", env, javaScript, "lifecycle", "pause", "files", "ports")
}

// What only this front end asks of the guest, on a kernel that is not Linux.
func TestOfficialClientOnGVisor(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	clients(t)
	testenv.Program(t, "runsc")
	s := serve(t, "templates: {default: {backend: gvisor}}")
	drive(t, "python", s, "sync", byURL(s), python, "pause", "files", "watch")
	t.Run("freeze", func(t *testing.T) { pauseFreezesInPlace(t, s.tenant(t, "freeze")) })
}

// certify returns the files of a new authority, of its certificate for name, and of that one's key.
func certify(t *testing.T, name string) (authority, cert, key string) {
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	signer, holder := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	from, to := time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	root := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "test"}, NotBefore: from, NotAfter: to,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{SerialNumber: big.NewInt(2), DNSNames: []string{name}, NotBefore: from, NotAfter: to}
	return write("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, root, root, signer.Public(), signer))),
		write("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, leaf, root, holder.Public(), signer))),
		write("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(holder)))
}
