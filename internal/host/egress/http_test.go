package egress

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/sable/sable/internal/host/egress/egresstest"
)

const getHello = "GET /hello HTTP/1.1\r\nHost: api.test\r\n\r\n"

func TestEveryRequestsHostMustMatch(t *testing.T) {
	for name, request := range map[string]string{
		"another host":  "GET /hello HTTP/1.1\r\nHost: other.test\r\n\r\n",
		"another port":  "GET /hello HTTP/1.1\r\nHost: api.test:81\r\n\r\n",
		"in the URL":    "GET http://other.test/hello HTTP/1.1\r\nHost: api.test\r\n\r\n",
		"beside a URL":  "GET http://api.test/hello HTTP/1.1\r\nHost: other.test\r\n\r\n",
		"twice":         "GET /hello HTTP/1.1\r\nHost: api.test\r\nHost: other.test\r\n\r\n",
		"with a user":   "GET /hello HTTP/1.1\r\nHost: api.test@other.test\r\n\r\n",
		"lenient form":  "\r\nget  /hello  http/1.1\nHost: other.test\n\n",
		"CONNECT":       "CONNECT other.test:443 HTTP/1.1\r\nHost: api.test\r\n\r\n",
		"HTTP/2":        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
		"too long":      "GET /hello HTTP/1.1\r\nX: " + strings.Repeat("x", maxHead) + "\r\nHost: other.test\r\n\r\n",
		"an opaque URL": "GET x:http://other.test/ HTTP/1.1\r\nHost: api.test\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, allow("*.test"))
			for _, after := range []bool{false, true} {
				conn := r.mustConnect("api.test", 80)
				if after {
					if _, body := exchange(t, conn, getHello); body != egresstest.Greeting {
						t.Fatalf("got %q", body)
					}
				}
				if resp, body := exchange(t, conn, request); resp.StatusCode/100 != 4 || !strings.HasPrefix(body, "sable: ") {
					t.Errorf("%s: %s", resp.Status, body)
				}
			}
			if n := len(r.site.Requests()); n != 1 {
				t.Errorf("the site got %d requests, want the good one only", n)
			}
		})
	}
}

func TestOnlyLoopbackGoesByLocalhost(t *testing.T) {
	r := newRig(t, allow("127.0.0.1", "api.test"))
	for host, want := range map[string]int{"127.0.0.1": http.StatusOK, "api.test": http.StatusForbidden} {
		if resp, _ := exchange(t, r.mustConnect(host, 80), "GET /hello HTTP/1.1\r\nHost: localhost\r\n\r\n"); resp.StatusCode != want {
			t.Errorf("%s: %s", host, resp.Status)
		}
	}
}

func TestTheProxyJudgesEachRequestAndRedirect(t *testing.T) {
	r := newRig(t, allow("api.test"))
	r.mux.Handle("/away", http.RedirectHandler("http://other.test/hello", http.StatusFound))
	c := r.client()
	for _, url := range []string{"http://api.test/hello", "http://api.test/hello", "https://api.test/hello"} {
		if _, body := do(t, c, "GET", url, ""); body != egresstest.Greeting {
			t.Errorf("%s: %q", url, body)
		}
	}
	if _, dials := r.seen(); len(dials) != 2 {
		t.Errorf("dialled %v, want each port once", dials)
	}
	if resp, _ := do(t, c, "GET", "http://api.test/away", ""); resp.StatusCode != http.StatusForbidden {
		t.Errorf("the redirect led to %s", resp.Status)
	}
	r.wantDenial("other.test", "not on the allow-list")
}

func TestRequestsArriveAsSent(t *testing.T) {
	r := newRig(t, allow("api.test"))
	conn := r.proxyConn()
	_, body := exchange(t, conn, "POST http://api.test/echo?a=%2f HTTP/1.1\r\nHost: api.test\r\nX-Kept: 1\r\n"+
		"Proxy-Authorization: x\r\nUpgrade: h2c\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n")
	if got := r.site.Requests()[0]; body != "X-Kept: 1\r\nabc" || got.RequestURI != "/echo?a=%2f" || got.Host != "api.test" {
		t.Errorf("the site got %s %s with %q", got.Host, got.RequestURI, body)
	}
	exchange(t, conn, "GET http://api.test/a%2fb|é HTTP/1.1\r\nHost: api.test\r\n\r\n")
	if got := r.site.Requests()[1].RequestURI; got != "/a%2fb%7C%C3%A9" {
		t.Errorf("the site got %s", got)
	}
	send(t, conn, "PUT http://api.test/echo HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n")
	expect(t, conn, "HTTP/1.1 100 Continue\r\n\r\n")
	if _, body := exchange(t, conn, "z"); body != "Content-Length: 1\r\nz" {
		t.Errorf("got %q", body)
	}
	if _, body := exchange(t, conn, "GET http://api.test/hello HTTP/1.0\r\n\r\n"); body != egresstest.Greeting {
		t.Errorf("HTTP/1.0 got %q", body)
	}
	big := strings.Repeat("0123456789", 200_000)
	if _, body := do(t, r.client(), "POST", "http://api.test/echo", big); !strings.HasSuffix(body, "\r\n"+big) {
		t.Errorf("a large body came back as %d bytes", len(body))
	}
	if resp, _ := do(t, r.client(), "HEAD", "http://api.test/zeros/77", ""); resp.ContentLength != 77 {
		t.Errorf("HEAD gives a length of %d", resp.ContentLength)
	}
}

func TestAReplyIsStreamedAndItsCutShows(t *testing.T) {
	r := newRig(t, allow("api.test"))
	seen := make(chan struct{})
	r.mux.HandleFunc("/events", func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.WriteString(w, "first")
		w.(http.Flusher).Flush()
		select {
		case <-seen:
		case <-req.Context().Done():
		}
		panic(http.ErrAbortHandler)
	})
	conn := r.proxyConn()
	send(t, conn, "GET http://api.test/events HTTP/1.0\r\n\r\n") // so that only the close ends the body
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	expect(t, resp.Body, "first")
	close(seen)
	wantCut(t, resp.Body)
}

func TestWebSocket(t *testing.T) {
	r := newRig(t, allow("api.test"))
	r.mux.HandleFunc("/ws", func(w http.ResponseWriter, req *http.Request) {
		conn, _, _ := w.(http.Hijacker).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: "+req.Header.Get("Upgrade")+"\r\n\r\n")
		_, _ = io.Copy(conn, conn)
	})
	conn := r.mustConnect("api.test", 80)
	if resp, _ := exchange(t, conn, "GET /ws HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n"); resp.StatusCode != 101 {
		t.Fatal(resp.Status)
	}
	send(t, conn, "frame")
	expect(t, conn, "frame")
}
