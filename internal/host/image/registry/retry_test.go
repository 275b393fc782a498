package registry

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
)

func init() { firstPause = time.Millisecond }

func TestAStalledDownloadIsResumed(t *testing.T) {
	const content = "first half, second half"
	var stalled atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if stalled.Swap(true) {
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(content))
			return
		}
		_, _ = io.WriteString(w, content[:10])
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	defer server.Close()
	repo := &repository{client: &http.Client{Transport: guardedTransport{next: http.DefaultTransport, answerTime: time.Minute, stallTime: 200 * time.Millisecond}}}
	repo.name, _ = name.NewRepository(server.Listener.Addr().String() + "/app")
	digest, size, _ := v1.SHA256(strings.NewReader(content))
	blob, err := repo.open(t.Context(), v1.Descriptor{Digest: digest, Size: size})
	if err != nil {
		t.Fatal(err)
	}
	defer blob.Close()
	if got, err := io.ReadAll(blob); string(got) != content || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestARedirectMayNotLeadToAPrivateAddress(t *testing.T) {
	get := func(host string) *http.Request {
		return httptest.NewRequest(http.MethodGet, "https://"+host+"/", nil) // it is never sent
	}
	for host, allowed := range map[string]bool{
		"10.0.0.1:444": true, "storage.example": true, "192.0.2.1": true, "1.example": true,
		"10.0.0.2": false, "127.0.0.1": false, "[::ffff:10.0.0.2]": false, "[fe80::1%25eth0]": false, "0.0.0.0": false,
		"127.1": false, "2130706433": false, "0x7f000001": false, "localhost": false,
	} {
		if err := checkRedirect(get(host), []*http.Request{get("10.0.0.1")}); (err == nil) != allowed {
			t.Errorf("%s: %v", host, err)
		}
	}
}
