//go:build linux

package docker

import (
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/moby/moby/client"

	"github.com/sable/sable/internal/base/errdefs"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestTheDaemonIsChosenAsDockerDoes(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"current", "named"} {
		write(t, fmt.Sprintf("%s/contexts/meta/%x/meta.json", dir, sha256.Sum256([]byte(name))), `{"Endpoints": {"docker": {"Host": "unix:///`+name+`"}}}`)
	}
	write(t, dir+"/config.json", `{"currentContext": "current"}`)
	t.Setenv("DOCKER_CONFIG", dir)
	for _, c := range []struct{ option, host, context, want string }{
		{"", "", "", "unix:///current"},
		{"", "", "named", "unix:///named"},
		{"", "", "default", defaultHost()},
		{"", "unix:///variable", "named", "unix:///variable"},
		{"unix:///option", "unix:///variable", "", "unix:///option"},
		{"", "", "absent", "docker context ls"},
		{"", "ftp://x", "", "is not a Docker daemon's address"},
		{"", "unix://", "", "is not a Docker daemon's address"},
	} {
		t.Setenv("DOCKER_HOST", c.host)
		t.Setenv("DOCKER_CONTEXT", c.context)
		e, err := locate(c.option)
		if err == nil {
			_, err = e.clientOptions()
		}
		if err == nil && e.host != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %+v, %v", c, e, err)
		}
	}
}

func serve(t *testing.T, version string, handle http.HandlerFunc) string {
	t.Setenv("DOCKER_TLS_VERIFY", "")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Api-Version", version)
		if r.URL.Path != "/_ping" {
			handle(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return "tcp://" + server.Listener.Addr().String()
}

func TestVersionsAreNegotiated(t *testing.T) {
	for offered, want := range map[string]string{"1.41": "/v1.41/info", "1.99": "/v" + client.MaxAPIVersion + "/info", "1.39": "upgrade to Docker", "": "not a Docker daemon"} {
		c, err := connect(t.Context(), serve(t, offered, func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.URL.Path, http.StatusTeapot) }))
		if err == nil {
			_, err = c.api.Info(t.Context(), client.InfoOptions{})
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("for %q got %v, want %s", offered, err, want)
		}
	}
}

func TestAnUnreachableDaemonHasARemedy(t *testing.T) {
	_, down := connect(t.Context(), "unix://"+t.TempDir()+"/none")
	forbidden := new(daemon).unreachable(&fs.PathError{Err: fs.ErrPermission})
	secure := httptest.NewUnstartedServer(http.NotFoundHandler())
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	t.Setenv("DOCKER_TLS_VERIFY", "1")
	t.Setenv("DOCKER_CERT_PATH", t.TempDir())
	_, untrusted := connect(t.Context(), "tcp://"+secure.Listener.Addr().String())
	for want, err := range map[string]error{"systemctl start docker": down, "docker group": forbidden, "unknown authority": untrusted} {
		if !errors.Is(err, errdefs.ErrUnavailable) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestMessagesAreShortEscapedAndWithoutPasswords(t *testing.T) {
	host := serve(t, "1.41", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "\x1b[2J"+strings.Repeat("x", 100_000), http.StatusInternalServerError)
	})
	_, err := new(daemonCache).get(t.Context(), host)
	if text := fmt.Sprint(err); !errors.Is(err, errdefs.ErrUnavailable) || len(text) > 1000 || !strings.Contains(text, `\x1b[2J`) {
		t.Errorf("got %.2000q", text)
	}
	for _, host := range []string{"ssh://me:hunter2@127.0.0.1:1", "ssh://me:hunter2@127.0.0.1:port", "tcp://me:hunter2@127.0.0.1:1"} {
		if _, err := connect(t.Context(), host); !errors.Is(err, errdefs.ErrUnavailable) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAContextsCertificateAuthorityIsUsed(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Api-Version", "1.41") }))
	server.StartTLS()
	defer server.Close()
	dir, id := t.TempDir(), sha256.Sum256([]byte("far"))
	write(t, fmt.Sprintf("%s/contexts/meta/%x/meta.json", dir, id), `{"Endpoints": {"docker": {"Host": "tcp://`+server.Listener.Addr().String()+`"}}}`)
	write(t, fmt.Sprintf("%s/contexts/tls/%x/docker/ca.pem", dir, id), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	t.Setenv("DOCKER_CONFIG", dir)
	t.Setenv("DOCKER_HOST", "")
	t.Setenv("DOCKER_CONTEXT", "far")
	_, err := connect(t.Context(), "")
	must(t, err)
}

func TestPullReportsProgressAndLateFailure(t *testing.T) {
	defer func(old time.Duration) { firstPullPause = old }(firstPullPause)
	firstPullPause = time.Millisecond
	var pulls atomic.Int32
	c, err := connect(t.Context(), serve(t, "1.41", func(w http.ResponseWriter, _ *http.Request) {
		pulls.Add(1)
		fmt.Fprint(w, `{"id": "a", "status": "Downloading", "progressDetail": {"current": 1, "total": 10}}
			{"id": "b", "status": "Downloading", "progressDetail": {"current": 2, "total": 20}}
			{"id": "a", "status": "Download complete"} {"errorDetail": {"message": "no \u001b[2J space"}}`)
	}))
	if err != nil {
		t.Fatal(err)
	}
	got := ""
	err = c.pullWithRetries(t.Context(), "r:t", "", func(done, total int64) { got += fmt.Sprint(done, "/", total, " ") })
	if !strings.HasPrefix(got, "1/10 3/30 12/30 ") || fmt.Sprint(err) != `no \x1b[2J space` || pulls.Load() != pullTries {
		t.Errorf("got %sand, after %d pulls, %v", got, pulls.Load(), err)
	}
}

func TestAStalledPullIsAskedForAgain(t *testing.T) {
	defer func(pause, stepTimeout time.Duration) { firstPullPause, stallTimeout = pause, stepTimeout }(firstPullPause, stallTimeout)
	firstPullPause, stallTimeout = time.Millisecond, 500*time.Millisecond
	var pulls atomic.Int32
	c, err := connect(t.Context(), serve(t, "1.55", func(w http.ResponseWriter, r *http.Request) {
		for stalled := pulls.Add(1) == 1; stalled && r.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
			fmt.Fprint(w, `{"id": "a", "status": "Downloading", "progressDetail": {"current": 1, "total": 10}}`)
			w.(http.Flusher).Flush()
		}
	}))
	if err != nil {
		t.Fatal(err)
	}
	if err := c.pullWithRetries(t.Context(), "r:t", "", func(_, _ int64) {}); err != nil || pulls.Load() < 2 {
		t.Errorf("after %d pulls: %v", pulls.Load(), err)
	}
}

func TestAnAnswerIsBoundedAndAPullIsNot(t *testing.T) {
	d, err := connect(t.Context(), serve(t, "1.41", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, strings.Repeat(" ", 16<<20), "{}")
	}))
	must(t, err)
	if _, err := d.inspectImage(t.Context(), "image"); !strings.Contains(fmt.Sprint(err), "too large") {
		t.Errorf("got %v", err)
	}
	must(t, d.pullWithRetries(t.Context(), "r:t", "", func(_, _ int64) {}))
}

func TestAFrameIsPassedOnWithoutBeingHeldWhole(t *testing.T) {
	d, err := connect(t.Context(), serve(t, "1.41", func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		fmt.Fprint(conn, "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n",
			"\x02\x00\x00\x00\x00\x00\x00\x03log", "\x01\x00\x00\x00\x04\x00\x00\x00the start of 64 MiB")
	}))
	must(t, err)
	var stderr strings.Builder
	stream, err := d.attach(t.Context(), "name", &stderr)
	must(t, err)
	defer stream.Close()
	if stdout, _ := io.ReadAll(stream); string(stdout) != "the start of 64 MiB" || stderr.String() != "log" {
		t.Errorf("got %q and %q", stdout, &stderr)
	}
}
