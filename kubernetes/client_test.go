//go:build linux

package kubernetes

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
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport"

	"github.com/sable/sable/internal/base/errdefs"
)

const (
	pluginVersion = "apiVersion: client.authentication.k8s.io/v1, "
	// credential starts what a plugin prints.
	credential = `{"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", `
)

func init() {
	retryPolicy.First, retryPolicy.Longest = time.Millisecond, 32*time.Millisecond
	transport.CertCallbackRefreshDuration = 100 * time.Millisecond
}

func load(file, context string) (*cluster, error) {
	return (&driver{options: Options{Kubeconfig: file, Context: context}}).connect()
}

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
	server := httptest.NewUnstartedServer(inJSON(handler))
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}, ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
}

// connect returns a client for a server, with the user written in YAML.
func connect(t *testing.T, dir, user string, handler http.HandlerFunc) *cluster {
	t.Helper()
	server, ca := serve(t, handler)
	c, err := load(write(t, dir, "config", fmt.Sprintf("current-context: a\ncontexts: [{name: a, context: {cluster: c, user: u}}]\n"+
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

func echoed(t *testing.T, c *cluster, want string) {
	t.Helper()
	var pods corev1.PodList
	if err := send(t.Context(), c.request(http.MethodGet, "pods"), &pods); err != nil || pods.Items[0].Name != want {
		t.Errorf("got %+v, %v; want %q", pods.Items, err, want)
	}
}

func create(t *testing.T, c *cluster) (mayExist bool, err error) {
	_, mayExist, err = c.createPod(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "name"}})
	return mayExist, err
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
			"contexts: [{name: a, context: {cluster: c, user: u, namespace: ns}}, {name: b, context: {cluster: c}}]"),
	}, ":"))
	for context, want := range map[string]string{"": "/prefix/api/v1/namespaces/ns/pods Bearer first/other", "b": "/prefix/api/v1/namespaces/default/pods "} {
		c, err := load("", context)
		if err != nil {
			t.Fatal(err)
		}
		echoed(t, c, want)
	}
}

// TestChart signs in with a real service account.
func TestABadKubeconfigDoesNotLeadToThePodsOwnCluster(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
	t.Setenv("KUBERNETES_SERVICE_PORT", "1")
	for file, want := range map[string]string{filepath.Join(dir, "mistyped"): "does not exist", write(t, dir, "empty", ""): "no current context"} {
		t.Setenv("KUBECONFIG", file)
		_, err := load("", "")
		fails(t, err, errdefs.ErrUnavailable, file, want)
	}
}

func TestTheWorkingFolderIsNeverHome(t *testing.T) {
	t.Setenv("KUBECONFIG", "")
	t.Setenv("HOME", "")
	paths, _ := kubeconfigPaths("")
	same(t, "the kubeconfigs", fmt.Sprint(paths), "[]")
}

func TestBadKubeconfigs(t *testing.T) {
	const context = "current-context: a\ncontexts: [{name: a, context: {cluster: c}}]\n"
	for content, want := range map[string]string{
		"":                    "no current context",
		"{":                   "cannot read",
		"users: secret-value": "wrong type",
		"users: [{name: u, user: {token: secret}}, {name: u}]": "a name twice",
		"current-context: b":              "context was not found",
		context:                           "names a cluster",
		context + "clusters: [{name: c}]": "no server found",
		context + "clusters: [{name: c, cluster: {server: 'https://me:secret@127.0.0.1:port'}}]":  "not a URL",
		context + clusterWith("proxy-url: ':'"):                                                   "proxy-url",
		context + clusterWith("proxy-url: 'localhost:1'"):                                         "proxy-url",
		context + clusterWith("proxy-url: 'ftp://me:secret@localhost:1'"):                         "proxy-url",
		context + clusterWith("certificate-authority: none"):                                      "no such file",
		context + clusterWith("certificate-authority-data: YQ=="):                                 "PEM",
		context + clusterWith("certificate-authority-data: YQ==, insecure-skip-tls-verify: true"): "insecure",
	} {
		_, err := load(write(t, t.TempDir(), "config", content), "")
		if !errors.Is(err, errdefs.ErrUnavailable) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v, want %q", content, err, want)
		}
	}
}

func clusterWith(more string) string {
	return "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1', " + more + "}}]"
}

func TestAnUnknownAuthorityIsRefused(t *testing.T) {
	server, _ := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the token was sent") })
	c := must(load(write(t, t.TempDir(), "config", "current-context: a\ncontexts: [{name: a, context: {cluster: c, user: u}}]\nusers: [{name: u, user: {token: t}}]\n"+
		"clusters: [{name: c, cluster: {server: '"+server.URL+"'}}]"), ""))
	if mayExist, err := create(t, c); mayExist || err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("got %t, %v", mayExist, err)
	}
}

func TestAPluginIsAskedAgainOnlyWhenRefused(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "plugin", `#!/bin/sh
case $KUBERNETES_EXEC_INFO in *'"interactive":false'*) ;; *) exit 1 ;; esac
printf x >>"$0.runs"
echo '`+credential+`"status": {"token": "'$1-$GIVEN-$(cat "$0.runs")'"}}'`)
	c := connect(t, dir, "{exec: {"+pluginVersion+"command: ./plugin, args: [arg], env: [{name: GIVEN, value: env}]}}", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.Header.Get("Authorization"), "-x") {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		echo(w, r)
	})
	for range 2 {
		echoed(t, c, "/api/v1/namespaces/default/pods Bearer arg-env-xx")
	}

	c = connect(t, dir, "{exec: {"+pluginVersion+"command: sable-absent-plugin, installHint: Install it.}}", echo)
	if mayExist, err := create(t, c); mayExist || err == nil || !strings.Contains(err.Error(), "Install it.") {
		t.Errorf("got %v", err)
	}
}

func TestAPluginIsToldOfTheCluster(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "plugin", `#!/bin/sh
case $KUBERNETES_EXEC_INFO in *'"server":"https://'*'"config":{"audience":"ours"}'*) ;; *) exit 1 ;; esac
echo '`+credential+`"status": {"token": "told", "expirationTimestamp": null}}'`)
	echoed(t, connect(t, dir, "{exec: {"+pluginVersion+"command: ./plugin, args: null, env: null, provideClusterInfo: true}}", echo), "/api/v1/namespaces/default/pods Bearer told")
}

func TestManyRefusalsRunThePluginOnce(t *testing.T) {
	const requests = 8
	dir := t.TempDir()
	write(t, dir, "plugin", `#!/bin/sh
printf x >>"$0.runs"
echo '`+credential+`"status": {"token": "'$(cat "$0.runs")'"}}'`)
	var stale, all sync.WaitGroup
	stale.Add(requests)
	c := connect(t, dir, "{exec: {"+pluginVersion+"command: ./plugin}}", func(w http.ResponseWriter, r *http.Request) {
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
	plugin := write(t, dir, "plugin", "#!/bin/sh\n: >\"$0.runs\"\nwhile [ -e \"$0\" ]; do sleep 0.1; done") // until the test's folder is removed
	c := connect(t, dir, "{exec: {"+pluginVersion+"command: ./plugin}}", echo)
	first, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- c.deletePod(first, "pod", 0) }()
	for ; len(ended) == 0; time.Sleep(time.Millisecond) {
		if _, err := os.Stat(plugin + ".runs"); err == nil {
			break
		}
	}
	second, giveUp := context.WithCancel(t.Context())
	giveUp()
	if err := c.deletePod(second, "pod", 0); !errors.Is(err, context.Canceled) {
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
	issue("old")
	c := connect(t, dir, "{client-certificate: cert, client-key: key}", func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor != 2 || r.TLS.PeerCertificates[0].Subject.CommonName != valid.Load() {
			w.WriteHeader(http.StatusUnauthorized)
		}
		echo(w, r)
	})
	echoed(t, c, "/api/v1/namespaces/default/pods ")
	issue("new")
	eventually(t, "the new certificate is used", func() bool { return send(t.Context(), c.request(http.MethodGet, "pods"), nil) == nil })
}

func TestRetriesAreBounded(t *testing.T) {
	for name, c := range map[string]struct {
		code       int
		retryAfter string
		creates    int32
		mayExist   bool
	}{
		"a server that keeps failing": {http.StatusGatewayTimeout, "", maxFailures, true},
		"a wait past the bound":       {http.StatusTooManyRequests, "3600", 1, false},
	} {
		var creates atomic.Int32
		client := connect(t, t.TempDir(), "{}", func(w http.ResponseWriter, r *http.Request) {
			if r.Method != http.MethodPost {
				w.WriteHeader(http.StatusNotFound)
				return
			}
			creates.Add(1)
			w.Header().Set("Retry-After", c.retryAfter)
			w.WriteHeader(c.code)
		})
		if mayExist, err := create(t, client); int(statusOf(err).Code) != c.code || mayExist != c.mayExist || creates.Load() != c.creates {
			t.Errorf("%s: after %d tries got %v, may exist: %t", name, creates.Load(), err, mayExist)
		}
	}
}

func TestEveryKindOfRequestIsRetried(t *testing.T) {
	var requests atomic.Int32
	c := connect(t, t.TempDir(), "{}", func(w http.ResponseWriter, r *http.Request) {
		switch requests.Add(1) % 3 {
		case 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			panic(http.ErrAbortHandler)
		default:
			if r.Header.Get("Upgrade") == "" {
				echo(w, r)
				return
			}
			websocket.Server{Handler: func(ws *websocket.Conn) { _, _ = io.Copy(io.Discard, ws) }}.ServeHTTP(w, r)
		}
	})
	echoed(t, c, "/api/v1/namespaces/default/pods ")
	deleting := c.deletePod(t.Context(), "pod", 0)
	socket, err := c.openProcess(t.Context(), "exec", "pod", "container", "cat")
	if err := errors.Join(deleting, err); err != nil {
		t.Fatal(err)
	}
	socket.Close()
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
	c, err := load(write(t, dir, "config", "current-context: a\ncontexts: [{name: a, context: {cluster: c, user: u}}]\nusers: [{name: u, user: {token: t}}]\n"+
		"clusters: [{name: c, cluster: {server: '"+server.URL+"', certificate-authority: ca.pem, proxy-url: 'http://a:b@"+proxy.Listener.Addr().String()+"'}}]"), "")
	if err != nil {
		t.Fatal(err)
	}
	echoed(t, c, "/api/v1/namespaces/default/pods Bearer t")
	socket, err := c.openProcess(t.Context(), "exec", "pod", "container", "cat")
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
			fmt.Fprint(w, `{"type": "MODIFIED", "object": {"apiVersion": "v1", "kind": "Pod", "status": {"phase": "Pending"}}} {"type": "ERROR", "object": {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 410}}`)
		case 2:
			fmt.Fprint(w, `{"status": {"phase": "Running"}}`)
		case 3:
			w.WriteHeader(http.StatusForbidden)
		default:
			w.WriteHeader(http.StatusNotFound)
		}
	})
	var phases string
	if err := c.followPod(t.Context(), "pod", "", func(p *corev1.Pod) { phases += string(p.Status.Phase) + " " }); err != nil || phases != "Pending Running " {
		t.Errorf("got %q, %v", phases, err)
	}
}

func TestARefusedExecHasItsStatus(t *testing.T) {
	c := connect(t, t.TempDir(), "{}", func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusForbidden, "Forbidden", "not you") })
	_, err := c.openProcess(t.Context(), "exec", "pod", "container", "cat")
	fails(t, c.failure("execute", err), errdefs.ErrUnavailable, "not you", "permissions")
}

func TestHowAProcessEnds(t *testing.T) {
	const stdout = 1 // the first byte of a message is its channel
	random := rand.NewChaCha8([32]byte{1})
	for status, want := range map[string]string{
		`{"status": "Success"}`: "<nil>",
		`{"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": [{"reason": "ExitCode", "message": "3"}]}}`: "exit code 3: its last words",
		`{"status": "Failure", "message": "ended"}`: "ended",
		"": errCut.Error(),
	} {
		c := connect(t, t.TempDir(), "{}", websocket.Server{Handler: func(ws *websocket.Conn) {
			for message := []byte(nil); websocket.Message.Receive(ws, &message) == nil && string(message) != "\x00end"; {
				message[0] = stdout
				_ = websocket.Message.Send(ws, message)
			}
			_ = websocket.Message.Send(ws, []byte("\x02its last words\n"))
			if status != "" { // otherwise the connection is dropped
				_ = errors.Join(websocket.Message.Send(ws, []byte("\x03"+status)), ws.Close())
			}
		}}.ServeHTTP)
		socket := must(c.openProcess(t.Context(), "exec", "pod", "container", "cat"))
		for _, size := range []int{1, 300_000} {
			sent, got := make([]byte, size), make([]byte, size)
			_, _ = random.Read(sent)
			go socket.Write(sent) //nolint:errcheck // a failure shows in the read
			if _, err := io.ReadFull(socket, got); err != nil || !bytes.Equal(got, sent) {
				t.Fatalf("%d bytes did not come back: %v", size, err)
			}
		}
		_, _ = io.WriteString(socket, "end")
		if rest, err := io.ReadAll(socket); !strings.Contains(fmt.Sprint(err), want) || len(rest) > 0 {
			t.Errorf("got %q, %v; want %s", rest, err, want)
		}
		socket.Close()
	}
}

func TestARedirectDoesNotTakeTheTokenElsewhere(t *testing.T) {
	elsewhere := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("another server got a request with %q", r.Header.Get("Authorization"))
	}))
	defer elsewhere.Close()
	c := connect(t, t.TempDir(), "{token: secret}", http.RedirectHandler(elsewhere.URL, http.StatusTemporaryRedirect).ServeHTTP)
	same(t, "the status", statusOf(c.deletePod(t.Context(), "pod", 0)).Code, http.StatusTemporaryRedirect)
}

func TestAnAnswerIsBounded(t *testing.T) {
	c := connect(t, t.TempDir(), "{}", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 64<<20+1)) })
	err := sendOnce(t.Context(), c.request(http.MethodGet, "pods"), nil)
	if !strings.Contains(fmt.Sprint(err), "too large") {
		t.Errorf("got %v", err)
	}
}

func TestAPluginsOutputIsNotQuoted(t *testing.T) {
	for _, output := range []string{`{"status": {"token": "secret"}}`, `{"kind": "ExecCredential", "status": {"token": "secret"}}`, "secret"} {
		dir := t.TempDir()
		write(t, dir, "plugin", "#!/bin/sh\necho '"+output+"'")
		_, err := create(t, connect(t, dir, "{exec: {"+pluginVersion+"command: ./plugin}}", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
		if err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v", output, err)
		}
	}
}

func TestAKubeconfigMayComeThroughAPipe(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	fmt.Fprint(writer, "current-context: a\ncontexts: [{name: a, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: 'https://me:secret@127.0.0.1:1'}}]")
	writer.Close()
	c, err := load(fmt.Sprint("/dev/fd/", reader.Fd()), "")
	if err != nil {
		t.Fatal(err)
	}
	same(t, "the URL", c.api.Get().URL().String(), "https://127.0.0.1:1/api/v1") // a WebSocket's URL may not have a password
}

func TestATimeOutBetweenTriesKeepsTheServersReason(t *testing.T) {
	ctx, timeOut := context.WithCancelCause(t.Context())
	defer timeOut(nil)
	err := withRetries(ctx, func() error {
		timeOut(errSlow)
		return apierrors.NewTooManyRequests("not now", 0)
	})
	if !strings.Contains(fmt.Sprint(err), "not now") {
		t.Errorf("got %v", err)
	}
}
