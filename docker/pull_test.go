//go:build linux

package docker

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	ggcr "github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/sys/unix"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/image/imagetest"
)

// listenForDaemon listens on the loopback that the daemon has.
func listenForDaemon(t *testing.T) (listener net.Listener) {
	path, done := os.Getenv("SABLE_TEST_DOCKER_NETNS"), make(chan error)
	if path != "" && os.Geteuid() != 0 {
		t.Skip("only root can listen in the daemon's network namespace")
	}
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with this goroutine
		var err error
		if path != "" {
			var namespace *os.File
			if namespace, err = os.Open(path); err == nil {
				defer namespace.Close()
				err = unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET)
			}
		}
		if err == nil {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
		done <- err
	}()
	must(t, <-done)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestAMissingImageIsPulled(t *testing.T) {
	testImage(t)
	store, front := registry.New(registry.Logger(log.New(io.Discard, "", 0))), listenForDaemon(t)
	go http.Serve(front, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends with its listener
		if user, password, _ := r.BasicAuth(); user != "me" || password != "pw" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	}))
	back, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer back.Close()
	go http.Serve(back, store) //nolint:errcheck // as above
	pushed, err := name.ParseReference(back.Addr().String() + "/tiny:1")
	must(t, err)
	must(t, ggcr.Write(pushed, imagetest.Image(imagetest.Tar("hello=pulled"))))

	config, ref := t.TempDir(), front.Addr().String()+"/tiny:1"
	t.Setenv("DOCKER_CONFIG", config)
	_, err = sable.Open(t.Context(), New(Options{}), sable.Spec{Image: ref})
	if !errors.Is(err, sable.ErrUnavailable) || !strings.Contains(err.Error(), "docker login") {
		t.Errorf("with no credentials: %v", err)
	}

	must(t, os.WriteFile(filepath.Join(config, "config.json"), fmt.Appendf(nil, `{"auths": {%q: {"auth": "bWU6cHc="}}}`, front.Addr()), 0o600))
	t.Cleanup(func() { cli(t, "rmi", ref) })
	for _, want := range []string{"sable: pulling " + ref + "\n", ""} {
		var progress strings.Builder
		content, err := open(t, Options{}, sable.Spec{Image: ref, Progress: &progress}).ReadFile(t.Context(), "/hello")
		if got := progress.String(); string(content) != "pulled" || !strings.HasPrefix(got, want) || want == "" && got != "" {
			t.Errorf("read %q (%v) after %q", content, err, got)
		}
	}
}
