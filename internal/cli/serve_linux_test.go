package cli

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/testing/testenv"
)

// daemon is a `sable serve` process, and a client of it.
type daemon struct {
	t        *testing.T
	cmd      *exec.Cmd
	log      *json.Decoder
	url, key string
	client   http.Client
}

func launch(t *testing.T, cmd *exec.Cmd) *daemon {
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
	return &daemon{t: t, cmd: cmd}
}

func startDaemon(t *testing.T, args ...string) *daemon {
	cmd := exec.Command(testenv.CLI(), append([]string{"serve", "--strict=false", "--log-format=json", "--listen=127.0.0.1:0"}, args...)...)
	log, _ := cmd.StderrPipe()
	d := launch(t, cmd)
	d.log = json.NewDecoder(log)
	d.url = d.await("listening")
	d.key = strings.TrimSuffix(runCLI("", "key", "create", "--tenant", "acme").stdout, "\n")
	return d
}

// await reads the log up to a message, and returns its URL.
func (d *daemon) await(message string) string {
	for {
		var line struct{ Msg, URL string }
		if err := d.log.Decode(&line); err != nil {
			rest, _ := io.ReadAll(d.log.Buffered())
			d.t.Fatalf("waiting for %q: %v: %s", message, err, rest)
		}
		if line.Msg == message {
			return line.URL
		}
	}
}

func (d *daemon) send(path, body, accept string) *http.Response {
	d.t.Helper()
	request, _ := http.NewRequest(http.MethodPost, d.url+path, strings.NewReader(body))
	request.Header = http.Header{"Authorization": {"Bearer " + d.key}, "Accept": {accept}}
	response, err := d.client.Do(request)
	if err != nil {
		d.t.Fatal(err)
	}
	d.t.Cleanup(func() { response.Body.Close() })
	return response
}

// post checks that the answer holds want.
func (d *daemon) post(path, body, want string) {
	d.t.Helper()
	d.expect(d.send(path, body, "*/*"), want)
}

func (d *daemon) expect(response *http.Response, want string) {
	d.t.Helper()
	text, err := io.ReadAll(response.Body)
	if !strings.Contains(string(text), want) {
		d.t.Errorf("got %s (%v), want %s", text, err, want)
	}
}

// begin returns once the script is running.
func (d *daemon) begin(script string) *http.Response {
	return d.send("/v1/run", `{"language": "bash", "code": "echo begun; `+script+`"}`, "text/event-stream")
}

// freshHome gives the test a SABLE_HOME, and returns a check that no sandbox or server has left anything there.
func freshHome(t *testing.T) (clean func()) {
	home := t.TempDir()
	t.Setenv("SABLE_HOME", home)
	return func() {
		t.Helper()
		for _, pattern := range []string{"/leases/*", "/servers/v1-*"} {
			if left, _ := filepath.Glob(home + pattern); len(left) > 0 {
				t.Errorf("left behind: %q", left)
			}
		}
	}
}

func TestServeDrains(t *testing.T) {
	clean := freshHome(t)
	d := startDaemon(t)
	d.post("/v1/sandboxes", "", `"id"`)
	running := d.begin("sleep 1; echo finished")
	_ = d.cmd.Process.Signal(syscall.SIGTERM)
	d.expect(running, `"stdout":"begun\nfinished\n"`)
	if err := d.cmd.Wait(); err != nil {
		t.Error(err)
	}
	clean()

	d = startDaemon(t, "--drain-timeout=100ms")
	running = d.begin("sleep 600")
	_ = d.cmd.Process.Signal(syscall.SIGTERM)
	d.expect(running, `"status":"killed"`)
	if err := d.cmd.Wait(); err != nil {
		t.Error(err)
	}
	clean()
}

func TestServeClearsUpAfterAKilledServerAndNoOther(t *testing.T) {
	clean := freshHome(t)
	closed := func() int { return strings.Count(runCLI("", "audit", "export").stdout, `"kind":"closed"`) }
	killed, alive := startDaemon(t), startDaemon(t)
	killed.begin("sleep 600")
	survivor := alive.begin("sleep 600")
	_ = killed.cmd.Process.Kill()
	_ = killed.cmd.Wait()
	if n := closed(); n != 0 {
		t.Fatalf("%d sandboxes are closed already", n)
	}
	next := startDaemon(t)
	unfinished, failed := runCLI("", "audit", "ls", "--status=unfinished").stdout, runCLI("", "audit", "ls", "--status=failed").stdout
	if closed() != 1 || strings.Count(unfinished, "echo begun") != 1 || strings.Count(failed, "echo begun") != 1 {
		t.Errorf("%d are closed; unfinished:\n%sfailed:\n%s", closed(), unfinished, failed)
	}
	survivor.Body.Close()
	for _, d := range []*daemon{alive, next} {
		_ = d.cmd.Process.Signal(syscall.SIGTERM)
		_ = d.cmd.Wait()
	}
	if got := runCLI("", "audit", "verify"); got.status != 0 || closed() != 2 {
		t.Errorf("%d are closed, and verify gave %+v", closed(), got)
	}
	clean()
}

func TestServeOnAUnixSocketAndWithTLS(t *testing.T) {
	dir := t.TempDir()
	d := startDaemon(t, "--listen=unix:"+dir+"/s")
	if got := runCLI("", "serve", "--listen=unix:"+dir+"/s"); got.status != exitRefused || !strings.Contains(got.stderr, "in use") {
		t.Errorf("a second server on the socket gave %+v", got)
	}
	d.url, d.client.Transport = "http://any", &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", dir+"/s") }}
	d.post("/v1/run", `{"code": "print(6 * 7)"}`, `"stdout":"42\n"`)

	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	cert := &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(time.Hour)}
	der, _ := x509.CreateCertificate(rand.Reader, cert, cert, key.Public(), key)
	private, _ := x509.MarshalPKCS8PrivateKey(key)
	both := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})...)
	roots := x509.NewCertPool()
	if err := os.WriteFile(dir+"/pem", both, 0o600); err != nil || !roots.AppendCertsFromPEM(both) {
		t.Fatal(err)
	}
	d = startDaemon(t, "--tls-cert="+dir+"/pem", "--tls-key="+dir+"/pem")
	d.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
	response := d.begin("echo secure")
	d.expect(response, `"stdout":"begun\nsecure\n"`)
	if response.ProtoMajor != 2 {
		t.Errorf("the protocol is %s", response.Proto)
	}
}

func TestServeRefusesToStart(t *testing.T) {
	dir := t.TempDir()
	for yaml, want := range map[string]string{
		"templates:\n  default: {workspace: " + dir + "}":       "line 2: template default: " + dir + " is mounted writable",
		"templates:\n  default: {backend: process}":             "does not offer it",
		"templates:\n  default: {backend: nope}":                "line 2: template default: \"nope\" is not a back end",
		"templates:\n  default: {volumes: ['./missing:/data']}": "missing",
	} {
		if err := os.WriteFile(dir+"/c.yaml", []byte(yaml), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := runCLI("", "serve", "--listen=127.0.0.1:0", "--config", dir+"/c.yaml"); got.status != exitRefused || !strings.Contains(got.stderr, want) {
			t.Errorf("%q: got %+v", yaml, got)
		}
	}
	if got := runCLI("", "serve", "--private", "--listen=127.0.0.1:0"); got.status != exitRefused {
		t.Errorf("--private with --listen: got %+v", got)
	}
}

func TestThePrivateServerObeysItsOwnerAndEndsWithIt(t *testing.T) {
	clean, dir := freshHome(t), t.TempDir()
	cmd := exec.Command(testenv.CLI(), "serve", "--private")
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	d := launch(t, cmd)
	var private api.Private
	if line, err := bufio.NewReader(stdout).ReadBytes('\n'); errors.Join(err, json.Unmarshal(line, &private)) != nil {
		t.Fatalf("it printed %q", line)
	}
	d.url, d.key = private.URL, strings.TrimSpace(runCLI("", "key", "create", "--admin").stdout)
	d.post("/v1/sandboxes", "", "unauthorized")
	d.key = private.Key
	_ = cmd.Process.Signal(os.Interrupt)
	d.post("/v1/sandboxes", `{"options": {"memory": "2g"}, "limits": {"timeout": "1h"}}`, `"expires_at":null,"limits":{"memory":"2g"`)
	d.post("/v1/run", `{"language": "bash", "code": "printf %.12s $TOKEN >made", "host_env": {"TOKEN": "canary"},
		"options": {"workspace": "`+dir+`", "allow_host": "a.example", "secrets": ["TOKEN@a.example"]}}`, `"status":"ok"`)
	if made, err := os.ReadFile(dir + "/made"); string(made) != "sable-secret" {
		t.Errorf("got %q, %v", made, err)
	}
	d.post("/v1/sandboxes", `{"options": {"allow_host": "a.example", "secret": "TOKEN@a.example"}}`, "has no value")
	d.post("/v1/sandboxes", `{"options": {"memory": "lots"}}`, "such as 512m")
	stdin.Close()
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
	clean()
}

func TestKeyCommands(t *testing.T) {
	freshHome(t)
	made := runCLI("", "key", "create", "--tenant", "acme")
	listed := strings.Fields(runCLI("", "key", "ls").stdout)
	if len(strings.Fields(made.stdout)) != 1 || len(listed) < 6 || listed[5] != "acme" || !strings.Contains(made.stdout, listed[4]) {
		t.Fatalf("made %+v, and listed %q", made, listed)
	}
	if got := runCLI("", "key", "revoke", listed[4]); got.status != 0 || runCLI("", "key", "ls", "--json").stdout != "[]\n" {
		t.Errorf("revoking gave %+v", got)
	}
	for _, line := range []string{"key create", "key create --tenant a/b", "key create --admin --tenant=", "key revoke", "key revoke " + listed[4]} {
		if got := runCLI("", strings.Fields(line)...); got.status != exitRefused || got.stdout != "" {
			t.Errorf("%s: got %+v", line, got)
		}
	}
}

func TestFlagsOverrideATemplate(t *testing.T) {
	dir := t.TempDir()
	const yaml = "templates:\n  default: {env: {A: default}}\n  t: {workspace: ., env: {A: t, B: t}, limits: {ulimit: nofile=77}}\n"
	if err := os.WriteFile(dir+"/c.yaml", []byte(yaml), 0o644); err != nil {
		t.Fatal(err)
	}
	probe := func(flags ...string) ran {
		return runCLI("", append(append([]string{"exec"}, flags...), "sh", "-c", "echo $A $B $(ulimit -n); test -e c.yaml && ! test -w c.yaml && echo protected")...)
	}
	if got := probe("--template=t"); got.status != exitRefused || !strings.Contains(got.stderr, "--config") {
		t.Errorf("with no config: %+v", got)
	}
	if got := probe("--config="+dir+"/c.yaml", "--template=t"); got.stdout != "t t 77\nprotected\n" {
		t.Errorf("with --config: %+v", got)
	}
	t.Setenv("SABLE_CONFIG", dir+"/c.yaml")
	for flags, want := range map[string]string{"": "default 1024\n", "--template=t -e B=flag --ulimit=nofile=99": "t flag 99\nprotected\n"} {
		if got := probe(strings.Fields(flags)...); got.stdout != want {
			t.Errorf("%q: got %+v, want %q", flags, got, want)
		}
	}
}
