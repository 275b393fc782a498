package httpapi

import (
	"net/http"
	"strings"
	"testing"

	"golang.org/x/net/websocket"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/portproxy"
)

// site answers with the request's path and headers, and echoes short WebSocket messages.
const site = `
import base64, hashlib, http.server
class Site(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if key := self.headers["Sec-WebSocket-Key"]:
            accept = base64.b64encode(hashlib.sha1(key.encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest())
            self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Accept: " + accept + b"\r\n\r\n")
            while head := self.rfile.read(6):
                data = bytes(b ^ head[2 + i % 4] for i, b in enumerate(self.rfile.read(head[1] & 127)))
                self.wfile.write(bytes([head[0], len(data)]) + data)
            return
        text = f"{self.path}\n{self.headers}".encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nSet-Cookie: a=b\r\nLocation: /next\r\nContent-Length: %d\r\n\r\n%s" % (len(text), text))
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Site)
print("ready")
server.serve_forever()`

func exposeSite(c *client) (sandbox string, port api.Port) {
	sandbox = c.sandbox("")
	if name, data := events(c.t, c.open("GET "+c.start(sandbox, "python3", "-c", site)+"/events", nil))(); name != api.EventStdout {
		c.t.Fatalf("the site gave %s %s", name, data)
	}
	return sandbox, get[api.Port](c, "POST "+sandbox+"/ports", `{"port": 8000}`)
}

func TestProxyByPath(t *testing.T) {
	r := serve(t, "")
	acme := r.tenant("acme")
	sandbox, port := exposeSite(acme)
	same(t, port.URL, r.proxy+"/"+port.Token+"/")
	visitor := &client{t, r.proxy, acme.key}
	got := visitor.do("GET /"+port.Token+"/a%2Fb?c=d", "", "Cookie", "session=canary")
	if !strings.HasPrefix(got.body, "/a%2Fb?c=d\n") || strings.Contains(got.body, acme.key) || strings.Contains(got.body, "canary") {
		t.Errorf("the sandbox saw %s", got.body)
	}
	same(t, got.header.Get("Content-Security-Policy")+got.header.Get("Set-Cookie"), portproxy.OpaqueOrigin)
	same(t, got.header.Get("Location"), "/"+port.Token+"/next")

	// Neither listener does the other's job, and a key or an ID is no token.
	acme.refused(api.NotFound, "GET /"+port.Token+"/", "")
	for _, path := range []string{"/", sandbox, "/" + port.Token[1:] + "/", strings.TrimPrefix(sandbox, "/v1/sandboxes") + "/"} {
		visitor.refused(api.NotFound, "GET "+path, "")
	}
	closed := get[api.Port](acme, "POST "+sandbox+"/ports", `{"port": 9}`)
	visitor.refused(api.PortUnreachable, "GET /"+closed.Token+"/", "")

	socket := must(websocket.Dial("ws"+strings.TrimPrefix(port.URL, "http"), "", r.proxy))
	defer socket.Close()
	var echo string
	must(socket.Write([]byte("hello")))
	same(t, websocket.Message.Receive(socket, &echo), nil)
	same(t, echo, "hello")
	acme.ok("DELETE "+sandbox+"/ports/8000", "")
	same(t, websocket.Message.Receive(socket, &echo) != nil, true)
	visitor.refused(api.NotFound, "GET /"+port.Token+"/", "")
	acme.ok("DELETE "+sandbox, "")
	visitor.refused(api.NotFound, "GET /"+closed.Token+"/", "")
}

func TestProxyByName(t *testing.T) {
	r := serve(t, "", func(o *Options) { o.ProxyURL = "https://*.ports.example" })
	_, port := exposeSite(r.tenant("acme"))
	same(t, port.URL, "https://"+port.Token+".ports.example/")
	visitor := &client{t, r.proxy, ""}
	got := visitor.do("GET /page", "", "Host", port.Token+".ports.example")
	same(t, got.status == http.StatusOK && strings.HasPrefix(got.body, "/page\n"), true)
	same(t, got.header.Get("Set-Cookie"), "a=b")
	visitor.refused(api.NotFound, "GET /"+port.Token+"/", "")
}

func TestOnLoopbackEachPortIsAnOrigin(t *testing.T) {
	r := serve(t, "", func(o *Options) { o.ProxyDirect = true })
	acme := r.tenant("acme")
	sandbox, port := exposeSite(acme)
	same(t, port.URL, strings.Replace(r.proxy, "127.0.0.1", port.Token+".localhost", 1)+"/")
	same(t, port.PathURL, r.proxy+"/"+port.Token+"/")
	same(t, get[api.ToolOutput](acme, "POST "+sandbox+"/tools", `{"name": "expose_port", "arguments": {"port": 8000}}`).URL, port.URL)

	visitor, name := &client{t, r.proxy, acme.key}, port.Token+".localhost"
	got := visitor.do("GET /page", "", "Host", name, "Cookie", "c=d")
	same(t, strings.HasPrefix(got.body, "/page\n") && strings.Contains(got.body, "c=d") && !strings.Contains(got.body, acme.key), true)
	same(t, got.header.Get("Set-Cookie")+got.header.Get("Content-Security-Policy"), "a=b")
	same(t, visitor.do("GET /"+port.Token+"/", "").header.Get("Content-Security-Policy"), portproxy.OpaqueOrigin)

	// One port's origin leads to no other port, and a name that is not the server's leads to none.
	closed := get[api.Port](acme, "POST "+sandbox+"/ports", `{"port": 9}`)
	visitor.refused(api.PortUnreachable, "GET /"+port.Token+"/", "", "Host", closed.Token+".localhost")
	visitor.refused(api.NotFound, "GET /", "", "Host", portproxy.NewToken()+".localhost")
	visitor.refused(api.Forbidden, "GET /"+port.Token+"/", "", "Host", name+".example")
	acme.refused(api.Forbidden, "GET /v1/sandboxes", "", "Host", name)
}
