package httpapi

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpx"
)

// raw sends the head of a request and what follows it, and leaves the connection open.
func (c *client) raw(route, rest string) *net.TCPConn {
	conn := must(net.Dial("tcp", strings.TrimPrefix(c.url, "http://")))
	c.t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	must(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n%s", route, c.key, rest))
	return conn.(*net.TCPConn)
}

func status(conn net.Conn) int { return must(http.ReadResponse(bufio.NewReader(conn), nil)).StatusCode }

func TestBadInputIsRefusedClearly(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox("")
	for _, body := range []string{
		"", "{", "null", "[]", "{}", `{"code": 1}`, `{"code": "", "language": "cobol"}`, `{"code": "", "env": {"A=": ""}}`,
		`{"code": "", "args": ["\u0000"]}`, `{"code": "", "collect": ["["]}`, `{"code": "", "workdir": "/missing"}`,
		`{"code": "", "stdin_base64": "!"}`, `{"code": "", "stdin": "a", "stdin_base64": "YQ=="}`, `{"code": "", "files": [null]}`,
		`{"code": "", "files": [{"path": "\u0000"}]}`, `{"code": "", "limits": {"timeout": 1e300}}`,
		`{"code": "", "limits": {"timeout": true}}`, `{"code": ` + strings.Repeat("[", 1<<20),
	} {
		acme.refused(api.InvalidRequest, "POST /v1/run", body)
		acme.refused(api.InvalidRequest, "POST "+sandbox+"/run", body)
	}
	for _, route := range []string{"GET " + sandbox + "/files", "PUT " + sandbox + "/files?path=a&mode=999", "GET /v1/audit?limit=0"} {
		acme.refused(api.InvalidRequest, route, "")
	}
	for _, route := range []string{"POST /v1/run", "POST " + sandbox + "/run"} {
		acme.refused(api.IsDirectory, route, `{"code": "", "files": [{"path": "."}]}`)
	}
	acme.refused(api.IsDirectory, "GET "+sandbox+"/files?path=/", "")
	acme.refused(api.NotFound, "GET /v2", "")
	same(t, acme.refused(api.MethodNotAllowed, "PATCH "+sandbox, "").header.Get("Allow"), "GET, DELETE")

	// Limits too tight for any program are that program's result.
	for _, limits := range []string{`"pids_limit": 1`, `"memory": "16m"`, `"ulimit": "nofile=16"`, `"output_limit": 1`, `"disk": "64k"`, `"timeout": "1ns"`, `"cpu_time": "1ns"`} {
		acme.ok("POST /v1/run", `{"code": "print(1)", "limits": {`+limits+`}}`)
	}
	acme.ok("POST /v1/run", `{"code": "'`+strings.Repeat(`[,\\\"`, 100_000)+`'"}`) // text is not nesting
}

func TestSizeLimits(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	same(t, status(acme.raw("POST /v1/run", fmt.Sprintf("Content-Length: %d\r\n\r\n", api.MaxBody+1))), http.StatusRequestEntityTooLarge)
	chunked := acme.open("POST /v1/run", io.MultiReader(strings.NewReader(strings.Repeat(" ", api.MaxBody+1))))
	chunked.Body.Close()
	same(t, chunked.StatusCode, http.StatusRequestEntityTooLarge)
	acme.refused(api.TooLarge, "POST /v1/run", `{"args": [`+strings.Repeat(`"",`, api.MaxValues)+`""]}`)
	acme.refused(api.HeadersTooLarge, "GET /v1/sandboxes", "", "X-Padding", strings.Repeat("x", httpx.MaxHeaders))

	sandbox, sent, received := acme.sandbox(""), sha256.New(), sha256.New()
	put := acme.open("PUT "+sandbox+"/files?path=big", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), api.MaxBody+1), sent))
	put.Body.Close()
	download := acme.open("GET "+sandbox+"/files?path=big", nil)
	defer download.Body.Close()
	same(t, must(io.Copy(received, download.Body)), api.MaxBody+1)
	same(t, string(received.Sum(nil)), string(sent.Sum(nil)))
}

func TestACallsEnvIsBoundedAsASandboxsIs(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox("")
	for route, call := range map[string]string{"/run": `"code": "1"`, "/exec": `"command": "true"`, "/commands": `"command": "true"`} {
		got := acme.refused(api.InvalidRequest, "POST "+sandbox+route, `{`+call+`, "env": {"A": "`+strings.Repeat("x", 1<<20)+`"}}`)
		same(t, strings.Contains(got.body, "env is larger than 1 MiB"), true)
	}
}

func TestSlowAndBrokenClients(t *testing.T) {
	r := serve(t, "", func(o *Options) { o.StallTimeout = time.Second })
	acme := r.tenant("acme")
	sandbox := acme.sandbox(`{"files": [{"path": "f", "content": "old"}]}`)
	const part = "Content-Length: 100\r\n\r\nnew"
	headers, body, upload := acme.raw("GET /v1/sandboxes", "X-Unfinished: "), acme.raw("POST /v1/run", part), acme.raw("PUT "+sandbox+"/files?path=f", part)
	stranger, cut := (&client{t, r.url, "wrong"}).raw("POST /v1/run", part), acme.raw("PUT "+sandbox+"/files?path=f", part)
	drip := acme.raw("POST /v1/run", "Content-Length: 100000\r\n\r\n")
	go func() {
		for _, err := drip.Write([]byte(" ")); err == nil; _, err = drip.Write([]byte(" ")) {
			time.Sleep(100 * time.Millisecond)
		}
	}()
	_ = cut.CloseWrite()
	must(io.ReadAll(headers)) // the server hangs up
	same(t, status(body), http.StatusRequestTimeout)
	same(t, status(upload), http.StatusRequestTimeout)
	same(t, status(drip), http.StatusRequestTimeout)
	same(t, status(stranger), http.StatusUnauthorized)
	same(t, status(cut), http.StatusBadRequest)
	eventually(t, "the old file alone", func() bool { return acme.shell(sandbox, "ls -A; cat f") == "f\nold" })
	// The server's own delay is not the client's.
	same(t, acme.shell(sandbox, "sleep 1.2; echo late"), "late\n")
}

func TestAReaderThatStallsIsDropped(t *testing.T) {
	acme := serve(t, "", func(o *Options) { o.StallTimeout = 500 * time.Millisecond }).tenant("stalled")
	sandbox := acme.sandbox("")
	acme.shell(sandbox, "head -c 64M /dev/zero >/tmp/big")
	conn := acme.raw("GET "+sandbox+"/files?path=/tmp/big", "\r\n")
	eventually(t, "the download's end", func() bool { return strings.Contains(acme.do("GET /metrics", "").body, "/files") })
	if _, err := io.Copy(io.Discard, must(http.ReadResponse(bufio.NewReader(conn), nil)).Body); err == nil {
		t.Error("a part of the file looked like the whole")
	}
}
