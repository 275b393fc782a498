package egress

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable/internal/host/egress/egresstest"
)

// proxiedRig has an upstream proxy that leads every name to the site, except
// blocked.test.
func proxiedRig(t *testing.T, scheme string, cfg Config, env ...string) (*rig, *egresstest.Site) {
	var r *rig
	ready := make(chan struct{})
	proxy := egresstest.NewSite(t, http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		<-ready
		if req.Host == "blocked.test:80" {
			http.Error(w, "inner details", http.StatusProxyAuthRequired)
			return
		}
		port := r.site.Port
		if strings.HasSuffix(req.Host, ":443") {
			port = r.site.TLSPort
		}
		server, err := net.Dial("tcp", at("127.0.0.1", port))
		if err != nil {
			return
		}
		client, _, _ := w.(http.Hijacker).Hijack()
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			defer server.Close()
			_, _ = io.Copy(server, client)
		}()
		_, _ = io.Copy(client, server)
	}), "proxy.test")
	port := proxy.Port
	if scheme == "https" {
		port, env = proxy.TLSPort, append(env, "SSL_CERT_FILE="+proxy.CAFile)
	}
	r = newRig(t, cfg, append(env, fmt.Sprintf("HTTPS_PROXY=%s://me:pw@proxy.test:%d", scheme, port))...)
	close(ready)
	return r, proxy
}

func TestAllowedHostsGoThroughTheUpstreamProxy(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		r, proxy := proxiedRig(t, scheme, allow("*.test"))
		r.point("other.test") // Only the proxy can resolve it.
		for _, url := range []string{"https://api.test/hello", "http://other.test/hello"} {
			if _, body := do(t, r.client(), "GET", url, ""); body != egresstest.Greeting {
				t.Errorf("%s: %q", url, body)
			}
		}
		var asked []string
		for _, req := range proxy.Requests() {
			asked = append(asked, req.Method+" "+req.Host+" "+req.Header.Get("Proxy-Authorization"))
		}
		if want := []string{"CONNECT api.test:443 Basic bWU6cHc=", "CONNECT other.test:80 Basic bWU6cHc="}; !slices.Equal(asked, want) {
			t.Errorf("the proxy was asked %q", asked)
		}
		if _, body := do(t, r.client(), "GET", "http://blocked.test/", ""); body != "sable: the upstream proxy answered 407\n" {
			t.Errorf("a refusal reads %q", body)
		}
	}
}

func TestWhatTheUpstreamProxyIsNotAskedFor(t *testing.T) {
	r, proxy := proxiedRig(t, "http", Config{Allow: []string{"*.test"}, Pins: []string{"pinned.test:10.0.0.5"}}, "NO_PROXY=x.example, .near.test")
	r.point("mixed.test", public, "10.0.0.1")
	if r.reaches("denied.example", 80) || r.reaches("mixed.test", 80) || !r.reaches("pinned.test", 80) || !r.reaches("a.near.test", 80) {
		t.Errorf("decisions: %+v", r.decisions)
	}
	if _, dials := r.seen(); len(proxy.Requests()) > 0 || !slices.Equal(dials, []string{"10.0.0.5:80", public + ":80"}) {
		t.Errorf("dialled %v", dials)
	}
}

func TestABadUpstreamProxyIsRefusedWithoutItsPassword(t *testing.T) {
	_, err := New(Config{Allow: []string{"a.test"}, Getenv: func(name string) string {
		return lookupEnv([]string{"https_proxy=socks5://me:hunter2@proxy.test"}, name)
	}})
	if err == nil || !strings.Contains(err.Error(), "HTTPS_PROXY") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
