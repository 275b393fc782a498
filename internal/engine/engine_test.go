//go:build unix

package engine

import (
	"crypto/sha256"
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
	"testing"

	"github.com/sable/sable/internal/fault"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestLocateChoosesAsDockerDoes(t *testing.T) {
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
		if e, err := Locate(c.option); err == nil && e.Host != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %+v, %v", c, e, err)
		}
	}
}

func connect(t *testing.T, host string) (*Client, error) {
	endpoint, err := Locate(host)
	if err != nil {
		t.Fatal(err)
	}
	return Connect(t.Context(), endpoint)
}

func serve(t *testing.T, version string, handle http.HandlerFunc) string {
	t.Setenv("DOCKER_TLS_VERIFY", "")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Api-Version", version); r.URL.Path != "/_ping" {
			handle(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return "tcp://" + server.Listener.Addr().String()
}

func TestVersionsAreNegotiated(t *testing.T) {
	for offered, want := range map[string]string{"1.41": "/v1.41/info", "1.99": "/v1.52/info", "1.39": "upgrade to Docker", "": "not a Docker daemon"} {
		c, err := connect(t, serve(t, offered, func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.URL.Path, http.StatusTeapot) }))
		if err == nil {
			_, err = c.Info(t.Context())
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("for %q got %v, want %s", offered, err, want)
		}
	}
}

func TestAnUnreachableDaemonHasARemedy(t *testing.T) {
	_, down := connect(t, "unix://"+t.TempDir()+"/none")
	forbidden := (&Endpoint{}).explain(&fs.PathError{Err: fs.ErrPermission})
	secure := httptest.NewUnstartedServer(http.NotFoundHandler())
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	t.Setenv("DOCKER_TLS_VERIFY", "1")
	t.Setenv("DOCKER_CERT_PATH", t.TempDir())
	_, untrusted := connect(t, "tcp://"+secure.Listener.Addr().String())
	for want, err := range map[string]error{"systemctl start docker": down, "docker group": forbidden, "unknown authority": untrusted} {
		if !errors.Is(err, fault.ErrUnavailable) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestPullReportsProgressAndLateFailure(t *testing.T) {
	c, err := connect(t, serve(t, "1.41", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"id": "a", "status": "Downloading", "progressDetail": {"current": 1, "total": 10}}
			{"id": "b", "status": "Downloading", "progressDetail": {"current": 2, "total": 20}}
			{"id": "a", "status": "Download complete"} {"errorDetail": {"message": "no \u001b[2J space"}}`)
	}))
	if err != nil {
		t.Fatal(err)
	}
	got := ""
	err = c.Pull(t.Context(), "r", "t", Login{}, func(done, total int64) { got += fmt.Sprint(done, "/", total, " ") })
	if got += fmt.Sprint(err); got != `1/10 3/30 12/30 no \x1b[2J space` {
		t.Errorf("got %s", got)
	}
}
