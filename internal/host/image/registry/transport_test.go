package registry

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// nowhere stands in for the network.
type nowhere struct{}

var errSent = errors.New("sent")

func (nowhere) RoundTrip(*http.Request) (*http.Response, error) { return nil, errSent }

func TestPlainHTTPOnlyOnLoopback(t *testing.T) {
	for url, want := range map[string]bool{
		"https://registry.example/": true,
		"http://localhost:5000/":    true,
		"http://127.0.0.1:5000/":    true,
		"http://[::1]:5000/":        true,
		"http://10.0.0.1:5000/":     false,
		"http://registry.local/":    false,
	} {
		_, err := guardedTransport{next: nowhere{}, answerTime: time.Minute}.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil))
		if errors.Is(err, errSent) != want {
			t.Errorf("%s: %v", url, err)
		}
	}
}

// slowTaker reads a request a byte at a time, and fails if it is cancelled meanwhile.
type slowTaker struct{ pause time.Duration }

func (s slowTaker) RoundTrip(r *http.Request) (*http.Response, error) {
	for {
		if _, err := r.Body.Read(make([]byte, 1)); err != nil {
			return &http.Response{Body: http.NoBody}, context.Cause(r.Context())
		}
		time.Sleep(s.pause)
	}
}

func TestAnUploadIsGivenUpOnlyWhenItStandsStill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for pause, fails := range map[time.Duration]bool{answerTime / 2: false, answerTime * 2: true} {
			request := httptest.NewRequest(http.MethodPatch, "http://localhost/", strings.NewReader("a long layer"))
			if _, err := (guardedTransport{next: slowTaker{pause}, answerTime: answerTime}).RoundTrip(request); (err != nil) != fails {
				t.Errorf("with pauses of %s: %v", pause, err)
			}
		}
	})
}

func TestSilentPeerIsGivenUp(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/body" {
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	}))
	defer server.Close()
	client := http.Client{Transport: guardedTransport{next: http.DefaultTransport, answerTime: 100 * time.Millisecond, stallTime: 100 * time.Millisecond}, Timeout: time.Minute}
	for _, path := range []string{"/header", "/body"} {
		resp, err := client.Get(server.URL + path)
		if err == nil {
			_, err = io.ReadAll(resp.Body)
			resp.Body.Close()
		}
		if err == nil || !strings.Contains(err.Error(), "sent nothing") {
			t.Errorf("%s: %v", path, err)
		}
	}
}
