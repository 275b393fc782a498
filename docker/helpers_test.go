//go:build linux

package docker

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testImage returns the image that the daemon at DOCKER_HOST has for tests.
func testImage(t testing.TB) string {
	t.Helper()
	image := os.Getenv("SABLE_TEST_IMAGE")
	testenv.That(t, image != "" && strings.HasPrefix(os.Getenv("DOCKER_HOST"), "unix://"), "a Docker daemon for tests, such as rigs/docker starts")
	testenv.Program(t, "docker")
	return image
}

// cli runs Docker's own client, as a witness that shares no code with the back end.
func cli(t testing.TB, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command("docker", args...)
	cmd.Env = append(os.Environ(), "DOCKER_TLS_VERIFY=")
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Errorf("docker %q: %v: %s", args, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func leftovers(t testing.TB, id string) []string {
	by := "--filter=label=" + labelSandbox + "=" + id
	return strings.Fields(cli(t, "ps", "-aq", by) + " " + cli(t, "volume", "ls", "-q", by))
}

func open(t *testing.T, options Options, spec sable.Spec) *sable.Sandbox {
	t.Helper()
	if image := testImage(t); spec.Image == "" {
		spec.Image = image
	}
	spec.Limits.Timeout = 2 * time.Minute
	sandbox, err := sable.Open(t.Context(), New(options), spec)
	must(t, err)
	t.Cleanup(func() { must(t, sandbox.Close()) })
	return sandbox
}

func bash(t *testing.T, sandbox *sable.Sandbox, source string) *sable.Result {
	t.Helper()
	result, err := sandbox.RunScript(t.Context(), sable.Code{Source: source, Language: sable.Bash})
	must(t, err)
	return result
}

func prints(t *testing.T, sandbox *sable.Sandbox, source, want string) {
	t.Helper()
	if r := bash(t, sandbox, source); r.Stdout != want {
		t.Errorf("%s printed %q and %q, want %q", source, r.Stdout, r.Stderr, want)
	}
}

// remote serves the test daemon over TCP with mutual TLS, as one on another
// machine would be, and returns its address. It sets the client's variables.
func remote(t *testing.T) string {
	t.Helper()
	testImage(t)
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)
	certPEM, dir := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), t.TempDir()
	for name, content := range map[string][]byte{"ca.pem": certPEM, "cert.pem": certPEM, "key.pem": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})} {
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(certPEM)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}, ClientCAs: pool, ClientAuth: tls.RequireAndVerifyClientCert,
	})
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	socket := strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://")
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go forward(near, socket)
		}
	}()
	t.Setenv("DOCKER_CERT_PATH", dir)
	t.Setenv("DOCKER_TLS_VERIFY", "1")
	return "tcp://" + listener.Addr().String()
}

func forward(near net.Conn, socket string) {
	defer near.Close()
	far, err := net.Dial("unix", socket)
	if err != nil {
		return
	}
	go func() {
		defer far.Close()
		_, _ = io.Copy(far, near)
	}()
	_, _ = io.Copy(near, far)
}
