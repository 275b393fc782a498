//go:build linux

package docker

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/sable/sable"
)

func TestAPullThatBreaksOffIsAskedForAgain(t *testing.T) {
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	const downloading = `{"id": "a", "status": "Downloading", "progressDetail": {"current": 1, "total": 9}}`
	for name, c := range map[string]struct {
		first http.HandlerFunc
		pulls int32
		want  string
	}{
		"the registry's answer is cut": {func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, downloading, `{"errorDetail": {"message": "failed to copy: unexpected EOF"}}`)
		}, 2, "pulled"},
		"the daemon's answer is cut": {func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, downloading, `{"id": `) }, 2, "pulled"},
		"there is no such image":     {http.NotFound, 1, "docker login"},
	} {
		var pulls atomic.Int32
		daemon := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Api-Version", "1.55")
			switch path := r.URL.Path; {
			case strings.HasSuffix(path, "/info"):
				fmt.Fprint(w, `{"OSType": "linux", "Architecture": "x86_64"}`)
			case strings.HasSuffix(path, "/images/create"):
				if pulls.Add(1) == 1 {
					c.first(w, r)
				}
			case strings.Contains(path, "/images/") && pulls.Load() < 2:
				http.NotFound(w, r)
			case strings.Contains(path, "/images/"):
				http.Error(w, "pulled", http.StatusInternalServerError) // which ends the start
			}
		}))
		_, err := sable.Open(t.Context(), New(Options{Host: "tcp://" + daemon.Listener.Addr().String()}), sable.Spec{Image: "127.0.0.1:1/app"})
		daemon.Close()
		if !errors.Is(err, sable.ErrUnavailable) || !strings.Contains(err.Error(), c.want) || pulls.Load() != c.pulls {
			t.Errorf("%s: after %d pulls: %v", name, pulls.Load(), err)
		}
	}
}
