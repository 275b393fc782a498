//go:build unix

package kube

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/websocket"

	"github.com/sable/sable/internal/fault"
)

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	file := filepath.Join(dir, name)
	if err := os.WriteFile(file, []byte(content), 0o700); err != nil {
		t.Fatal(err)
	}
	return file
}

// serve returns a server and its certificate.
func serve(t *testing.T, handler http.HandlerFunc) (*httptest.Server, string) {
	server := httptest.NewUnstartedServer(handler)
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}, ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

// connect returns a client for a server, with the user written in YAML.
func connect(t *testing.T, dir, user string, handler http.HandlerFunc) *Client {
	t.Helper()
	server, ca := serve(t, handler)
	c, err := Connect(write(t, dir, "config", fmt.Sprintf("current-context: a\ncontexts: [{name: a, context: {cluster: c, user: u}}]\n"+
		"clusters: [{name: c, cluster: {server: %q, certificate-authority-data: %s, "+
		"extensions: [{name: other, extension: text}, {name: client.authentication.k8s.io/exec, extension: {audience: ours}}]}}]\nusers: [{name: u, user: %s}]",
		server.URL, base64.StdEncoding.EncodeToString([]byte(ca)), user)), "")
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// echo lists one pod, whose name tells what the request was.
func echo(w http.ResponseWriter, r *http.Request) {
	fmt.Fprintf(w, `{"items": [{"metadata": {"name": "%s %s%s"}}]}`, r.URL.Path, r.Header.Get("Authorization"), r.Header.Get("Impersonate-User"))
}

func echoed(t *testing.T, c *Client, want string) {
	t.Helper()
	if pods, err := List[Pod](t.Context(), c, c.path("pods")); err != nil || pods[0].Metadata.Name != want {
		t.Errorf("got %+v, %v; want %q", pods, err, want)
	}
}

func TestKubeconfigsAreMerged(t *testing.T) {
	server, ca := serve(t, echo)
	one, two := t.TempDir(), t.TempDir()
	write(t, two, "ca.pem", ca)
	write(t, one, "token", "first\n")
	t.Setenv("KUBECONFIG", strings.Join([]string{
		write(t, one, "config", "current-context: a\nusers: [{name: u, user: {tokenFile: token, as: /other}}]"),
		filepath.Join(one, "missing"),
		write(t, two, "config", "\ufeffcurrent-context: b\r\nusers: [{name: u, user: {token: second}}]\r\n"+
			"clusters: [{name: c, cluster: {server: '"+server.URL+"/prefix/', certificate-authority: ca.pem}}]\r\n"+
			"contexts: [{name: a, context: {cluster: c, user: u, namespace: n}}, {name: b, context: {cluster: c}}]"),
	}, ":"))
	for context, want := range map[string]string{"": "/prefix/api/v1/namespaces/n/pods Bearer first/other", "b": "/prefix/api/v1/namespaces/default/pods "} {
		c, err := Connect("", context)
		if err != nil {
			t.Fatal(err)
		}
		echoed(t, c, want)
	}
}

func TestInAPod(t *testing.T) {
	server, ca := serve(t, echo)
	address, _ := url.Parse(server.URL)
	defer func(old string) { accountDir = old }(accountDir)
	accountDir = t.TempDir()
	for name, value := range map[string]string{"KUBECONFIG": "", "HOME": accountDir, "KUBERNETES_SERVICE_HOST": address.Hostname(), "KUBERNETES_SERVICE_PORT": address.Port()} {
		t.Setenv(name, value)
	}
	for name, content := range map[string]string{"ca.crt": ca, "token": "own", "namespace": "here"} {
		write(t, accountDir, name, content)
	}
	c, err := Connect("", "")
	if err != nil {
		t.Fatal(err)
	}
	echoed(t, c, "/api/v1/namespaces/here/pods Bearer own")
	t.Setenv("KUBECONFIG", filepath.Join(accountDir, "mistyped"))
	if _, err := Connect("", ""); err == nil {
		t.Error("a kubeconfig that is missing led to another cluster")
	}
}

func TestBadKubeconfigs(t *testing.T) {
	const context = "current-context: a\ncontexts: [{name: a, context: {cluster: c}}]\n"
	for content, want := range map[string]string{
		"":                                  `no context ""`,
		"{":                                 "cannot read",
		"users: secret-value":               "wrong type",
		context:                             "names a cluster or a user that is not there",
		context + "clusters: [{name: c}]":   "not an https URL",
		context + cluster("proxy-url: ':'"): "proxy-url",
		context + cluster("proxy-url: 'localhost:1'"):                                         "proxy-url",
		context + cluster("certificate-authority: none"):                                      "no such file",
		context + cluster("certificate-authority-data: YQ=="):                                 "not PEM",
		context + cluster("certificate-authority-data: YQ==, insecure-skip-tls-verify: true"): "both",
	} {
		_, err := Connect(write(t, t.TempDir(), "config", content), "")
		if !errors.Is(err, fault.ErrUnavailable) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

func cluster(more string) string {
	return "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1', " + more + "}}]"
}

func TestAnUnknownAuthorityIsRefused(t *testing.T) {
	c := connect(t, t.TempDir(), "{token: t}", func(http.ResponseWriter, *http.Request) { t.Error("the token was sent") })
	c.login.model.TLSClientConfig.RootCAs = nil
	if _, err := List[Pod](t.Context(), c, c.path("pods")); !Harmless(err) || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("got %v", err)
	}
}

func TestAPluginIsAskedAgainOnlyWhenRefused(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "plugin", `#!/bin/sh
case $KUBERNETES_EXEC_INFO in *'"interactive":false'*) ;; *) exit 1 ;; esac
printf x >>"$0.runs"
echo '{"status": {"token": "'$1-$GIVEN-$(cat "$0.runs")'"}}'`)
	c := connect(t, dir, "{exec: {command: ./plugin, args: [arg], env: [{name: GIVEN, value: env}]}}", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.Header.Get("Authorization"), "-x") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		echo(w, r)
	})
	for range 2 {
		echoed(t, c, "/api/v1/namespaces/default/pods Bearer arg-env-xx")
	}

	c = connect(t, dir, "{exec: {command: ./absent, installHint: Install it.}}", echo)
	if _, err := List[Pod](t.Context(), c, c.path("pods")); !Harmless(err) || !strings.Contains(err.Error(), "Install it.") {
		t.Errorf("got %v", err)
	}
}

func TestAPluginIsToldOfTheCluster(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "plugin", `#!/bin/sh
case $KUBERNETES_EXEC_INFO in *'"config":{"audience":"ours"}'*'"server":"https://'*) ;; *) exit 1 ;; esac
echo '{"status": {"token": "told", "expirationTimestamp": null}}'`)
	echoed(t, connect(t, dir, "{exec: {command: ./plugin, args: null, env: null, provideClusterInfo: true}}", echo), "/api/v1/namespaces/default/pods Bearer told")
}

func TestManyRefusalsRunThePluginOnce(t *testing.T) {
	const requests = 8
	dir := t.TempDir()
	write(t, dir, "plugin", `#!/bin/sh
printf x >>"$0.runs"
echo '{"status": {"token": "'$(cat "$0.runs")'"}}'`)
	var stale, all sync.WaitGroup
	stale.Add(requests)
	c := connect(t, dir, "{exec: {command: ./plugin}}", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer x" {
			echo(w, r)
			return
		}
		stale.Done()
		stale.Wait()
		w.WriteHeader(http.StatusUnauthorized)
	})
	for range requests {
		all.Go(func() { echoed(t, c, "/api/v1/namespaces/default/pods Bearer xx") })
	}
	all.Wait()
}

func TestAPluginThatWaitsForAPersonHoldsNobodyUp(t *testing.T) {
	dir := t.TempDir()
	plugin := write(t, dir, "plugin", "#!/bin/sh\n: >\"$0.runs\"\nexec sleep 20")
	c := connect(t, dir, "{exec: {command: ./plugin}}", echo)
	first, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- c.Delete(first, "pod", 0) }()
	for ; len(ended) == 0; time.Sleep(time.Millisecond) {
		if _, err := os.Stat(plugin + ".runs"); err == nil {
			break
		}
	}
	second, giveUp := context.WithCancel(t.Context())
	giveUp()
	if err := c.Delete(second, "pod", 0); !errors.Is(err, context.Canceled) {
		t.Errorf("the request behind it got %v", err)
	}
	cancel()
	if err := <-ended; !errors.Is(err, context.Canceled) {
		t.Errorf("the request that ran it got %v", err)
	}
}

// The server checks a connection's certificate at each request, and watches never let a connection fall idle.
func TestARenewedCertificateIsUsed(t *testing.T) {
	dir := t.TempDir()
	var valid atomic.Value
	issue := func(name string) {
		key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
		template := &x509.Certificate{Subject: pkix.Name{CommonName: name}}
		cert, certErr := x509.CreateCertificate(rand.NewChaCha8([32]byte{}), template, template, key.Public(), key)
		private, keyErr := x509.MarshalPKCS8PrivateKey(key)
		if err := errors.Join(certErr, keyErr); err != nil {
			t.Fatal(err)
		}
		write(t, dir, "cert", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
		write(t, dir, "key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
		valid.Store(name)
	}
	c := connect(t, dir, "{client-certificate: cert, client-key: key}", func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 2 || r.TLS.PeerCertificates[0].Subject.CommonName != valid.Load() {
			w.WriteHeader(http.StatusUnauthorized)
		}
		echo(w, r)
	})
	for _, name := range []string{"old", "new"} {
		issue(name)
		echoed(t, c, "/api/v1/namespaces/default/pods ")
	}
}

func TestAConflictAfterATimeOutMayBeOurOwnPod(t *testing.T) {
	var tried atomic.Bool
	c := connect(t, t.TempDir(), "{}", func(w http.ResponseWriter, _ *http.Request) {
		if tried.Swap(true) {
			w.WriteHeader(http.StatusConflict)
			return
		}
		w.Header().Set("Retry-After", "1")
		w.WriteHeader(http.StatusGatewayTimeout)
	})
	for _, want := range []bool{false, true} {
		if _, err := c.Create(t.Context(), "pod"); Code(err) != http.StatusConflict || Harmless(err) != want {
			t.Errorf("got %v, harmless: %t", err, Harmless(err))
		}
	}
}

func TestRequestsAndSocketsGoThroughAProxy(t *testing.T) {
	server, ca := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "" {
			echo(w, r)
			return
		}
		websocket.Server{Handler: func(ws *websocket.Conn) { _ = websocket.Message.Send(ws, []byte("\x01said")) }}.ServeHTTP(w, r)
	})
	var tunnels atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		far, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil || r.Method != http.MethodConnect || r.Header.Get("Proxy-Authorization") == "" || r.Header.Get("Authorization") != "" {
			t.Errorf("the proxy got %s %v: %v", r.Method, r.Header, err)
			return
		}
		defer far.Close()
		tunnels.Add(1)
		near, _, _ := http.NewResponseController(w).Hijack()
		defer near.Close()
		fmt.Fprint(near, "HTTP/1.1 200 OK\r\n\r\n")
		go io.Copy(far, near) //nolint:errcheck // any end will do
		_, _ = io.Copy(near, far)
	}))
	defer proxy.Close()
	dir := t.TempDir()
	write(t, dir, "ca.pem", ca)
	c, err := Connect(write(t, dir, "config", "current-context: a\ncontexts: [{name: a, context: {cluster: c, user: u}}]\nusers: [{name: u, user: {token: t}}]\n"+
		"clusters: [{name: c, cluster: {server: '"+server.URL+"', certificate-authority: ca.pem, proxy-url: 'http://a:b@"+proxy.Listener.Addr().String()+"'}}]"), "")
	if err != nil {
		t.Fatal(err)
	}
	echoed(t, c, "/api/v1/namespaces/default/pods Bearer t")
	socket, err := c.Exec(t.Context(), "pod", "container", "cat")
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	if said, _ := io.ReadAll(socket); string(said) != "said" || tunnels.Load() != 2 {
		t.Errorf("got %q through %d tunnels", said, tunnels.Load())
	}
}

func TestFollowCatchesUpAfterABreak(t *testing.T) {
	var step atomic.Int32
	c := connect(t, t.TempDir(), "{}", func(w http.ResponseWriter, r *http.Request) {
		switch step.Add(1) {
		case 1:
			fmt.Fprint(w, `{"type": "MODIFIED", "object": {"status": {"phase": "Pending"}}} {"type": "ERROR", "object": {"status": "Failure", "code": 410}}`)
		case 2:
			fmt.Fprint(w, `{"status": {"phase": "Running"}}`)
		case 3:
			w.WriteHeader(http.StatusForbidden)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})
	var phases string
	if err := c.Follow(t.Context(), &Pod{}, func(p *Pod) { phases += p.Status.Phase + " " }); err != nil || phases != "Pending Running " {
		t.Errorf("got %q, %v", phases, err)
	}
}

func TestSocket(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	for status, want := range map[string]string{
		`{"status": "Success"}`:                     "<nil>",
		`{"status": "Failure", "message": "ended"}`: "ended: its last words",
		"": ErrCut.Error(),
	} {
		c := connect(t, t.TempDir(), "{}", websocket.Server{Handler: func(ws *websocket.Conn) {
			for message := []byte(nil); websocket.Message.Receive(ws, &message) == nil && len(message) > 1; {
				message[0] += channelStdout
				ws.PayloadType = websocket.PingFrame
				_, _ = ws.Write([]byte("ping"))
				_ = errors.Join(websocket.Message.Send(ws, []byte{}), websocket.Message.Send(ws, message))
			}
			_ = errors.Join(websocket.Message.Send(ws, []byte("\x02its last words\n")), websocket.Message.Send(ws, []byte("\x03"+status)))
		}}.ServeHTTP)
		socket, err := c.Exec(t.Context(), "pod", "container", "cat")
		if err != nil {
			t.Fatal(err)
		}
		for _, size := range []int{1, 124, 125, 126, 1<<16 - 2, 1<<16 - 1, 300_000} { // around each form of a frame's length
			sent, got := make([]byte, size), make([]byte, size)
			_, _ = random.Read(sent)
			_, _ = socket.Write(sent)
			if _, err := io.ReadFull(socket, got); err != nil || !bytes.Equal(got, sent) {
				t.Fatalf("%d bytes did not come back: %v", size, err)
			}
		}
		_, _ = socket.Write(nil)
		if rest, err := io.ReadAll(socket); fmt.Sprint(err) != want || len(rest) > 0 {
			t.Errorf("got %q, %v; want %s", rest, err, want)
		}
		socket.Close()
	}
}
