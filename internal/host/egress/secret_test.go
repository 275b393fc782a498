package egress

import (
	"compress/gzip"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sable/sable/internal/host/egress/egresstest"
)

const value = "real-value-123"

func secretRig(t *testing.T, spec string, env ...string) (r *rig, placeholder string) {
	r = newRig(t, Config{Allow: []string{"*.test"}, Secrets: []string{spec}}, append(env, "KEY="+value)...)
	if shared := fmt.Sprint(r.Env("/sable"), r.Guest()); strings.Contains(shared, value) || strings.Contains(shared, "PRIVATE") {
		t.Fatalf("the sandbox is given %s", shared)
	}
	return r, r.Env("/sable")["KEY"]
}

func (r *rig) lastHeader(name string) string {
	requests := r.site.Requests()
	return requests[len(requests)-1].Header.Get(name)
}

func TestASecretIsSwappedOnlyWhereItBelongs(t *testing.T) {
	r, placeholder := secretRig(t, "KEY@api.test,header=x-api-key")
	c := r.client()
	for _, try := range []struct{ method, url, header, want string }{
		{"POST", "https://api.test/echo", "Authorization", value},
		{"POST", "https://api.test/echo", "X-Api-Key", value},
		{"POST", "https://api.test/echo", "X-Other", placeholder},
		{"TRACE", "https://api.test/echo", "Authorization", placeholder},
		{"POST", "http://api.test/echo", "Authorization", placeholder},
		{"POST", "https://other.test/echo", "Authorization", placeholder},
	} {
		_, body := do(t, c, try.method, try.url+"?k="+placeholder, placeholder, try.header, "Bearer "+placeholder)
		if got := r.lastHeader(try.header); got != "Bearer "+try.want {
			t.Errorf("%+v: the site got %q", try, got)
		}
		if strings.Contains(body, value) || !strings.HasSuffix(body, placeholder) {
			t.Errorf("%+v: the reply is %q", try, body)
		}
	}
	for _, req := range r.site.Requests() {
		if req.URL.RawQuery != "k="+placeholder {
			t.Errorf("the query became %q", req.URL.RawQuery)
		}
	}
	if _, dials := r.seen(); len(dials) != 3 {
		t.Errorf("dialled %v; want connections to be kept", dials)
	}
	if strings.Contains(fmt.Sprint(r.decisions), value) {
		t.Error("the value is on record")
	}
}

func TestASecretIsSwappedInBasicCredentials(t *testing.T) {
	r, placeholder := secretRig(t, "KEY@api.test")
	_, body := do(t, r.client(), "GET", "https://git:"+placeholder+"@api.test/echo", "")
	token := base64.StdEncoding.EncodeToString([]byte("git:" + value))
	if got := r.lastHeader("Authorization"); got != "Basic "+token || strings.Contains(body, token) {
		t.Errorf("the site got %q, and the reply is %q", got, body)
	}
}

func TestOnlyASecretsHostHasItsTLSOpened(t *testing.T) {
	r, _ := secretRig(t, "KEY@api.test")
	for host, opened := range map[string]bool{"api.test": true, "other.test": false} {
		resp, _ := do(t, r.client(), "GET", "https://"+host+"/hello", "")
		if issuer := resp.TLS.PeerCertificates[0].Issuer.CommonName; strings.HasPrefix(issuer, "Sable") != opened {
			t.Errorf("%s has a certificate from %q", host, issuer)
		}
	}
}

func TestSandboxesShareNeitherCANorPlaceholder(t *testing.T) {
	a, first := secretRig(t, "KEY@api.test")
	b, second := secretRig(t, "KEY@api.test")
	if first == second || a.Guest().CA == b.Guest().CA {
		t.Error("they share one")
	}
}

func TestASecretIsNotSentToAnUnverifiedServer(t *testing.T) {
	stranger := egresstest.NewSite(t, http.NotFoundHandler(), "api.test")
	for host, env := range map[string][]string{"api.test": {"SSL_CERT_FILE=" + stranger.CAFile}, "uncertified.test": nil} {
		r, placeholder := secretRig(t, "KEY@"+host, env...)
		resp, _ := do(t, r.client(), "GET", "https://"+host+"/hello", "", "Authorization", placeholder)
		if resp.StatusCode != http.StatusForbidden || len(r.site.Requests()) > 0 {
			t.Errorf("%s: %s", host, resp.Status)
		}
		r.wantDenial(host, "could not be verified")
	}
}

func TestASecretIsNotSentWithAnotherHostHeader(t *testing.T) {
	r, placeholder := secretRig(t, "KEY@api.test")
	req, _ := http.NewRequest("GET", "https://api.test/hello", nil)
	req.Host, req.Header["Authorization"] = "other.test", []string{placeholder}
	resp, err := r.client().Do(req)
	if err != nil || resp.StatusCode != http.StatusForbidden || len(r.site.Requests()) > 0 {
		t.Fatalf("got %v, %v", resp, err)
	}
	r.wantDenial("other.test", "Host is not api.test:443")
}

func TestRepliesAreMasked(t *testing.T) {
	r, _ := secretRig(t, "KEY@api.test")
	r.mux.HandleFunc("/leak", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Seen", value)
		w.Header().Set("Content-Encoding", "gzip")
		z := gzip.NewWriter(w)
		_, _ = io.WriteString(z, "<"+value+">")
		_ = z.Close()
	})
	stars := strings.Repeat("*", len(value))
	if resp, body := do(t, r.client(), "GET", "https://api.test/leak", ""); resp.Header.Get("X-Seen") != stars || body != "<"+stars+">" {
		t.Errorf("got %v and %q", resp.Header, body)
	}
}
