package tools_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/tools"
)

func TestExportsOutliveTheSandbox(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "my home", "exports")
	t.Setenv("SABLE_HOME", filepath.Dir(folder))
	a := newAgent(t, sable.Spec{})
	saved := map[string]string{}
	for _, content := range []string{"first", "second"} {
		a.shell("printf " + content + " >~/.run; chmod +x ~/.run")
		out := a.call("export_file", "path", "~/.run")
		u, _ := url.Parse(out.URL)
		says(t, out, false, u.Path, folder, "/_.run")
		saved[u.Path] = content
	}
	says(t, a.call("export_file", "path", "/tmp"), true, "tar or zip")
	says(t, a.call("export_file", "path", "missing"), true, "no such file")
	a.call("reset_sandbox")
	for file, want := range saved {
		got, _ := os.ReadFile(file)
		if info, err := os.Stat(file); err != nil || info.Mode() != 0o600 || string(got) != want {
			t.Errorf("%s has %q, as %v, %v", file, got, info, err)
		}
	}
	if entries, _ := os.ReadDir(folder); len(entries) != 2 || len(saved) != 2 {
		t.Errorf("the folder has %v", entries)
	}
}

// site answers with the path that it was asked for, or switches to echoing.
const site = `import http.server, threading
class Site(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_): pass
    def do_GET(self):
        if not self.headers["Upgrade"]:
            return self.wfile.write(b"HTTP/1.0 200 OK\r\nSet-Cookie: a=b\r\n\r\n" + self.path.encode())
        self.wfile.write(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\r\n")
        for line in self.rfile: self.wfile.write(line)
threading.Thread(target=http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Site).serve_forever).start()`

// visit sends a request to the listener of a port's URL, as a browser does that resolves *.localhost.
func visit(t *testing.T, to *url.URL, host, headers string) (*http.Response, *bufio.ReadWriter) {
	t.Helper()
	conn, err := net.Dial("tcp", "127.0.0.1:"+to.Port())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	fmt.Fprintf(conn, "GET /a?b;c HTTP/1.1\r\nHost: %s\r\n%s\r\n", host, headers)
	stream := bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
	response, err := http.ReadResponse(stream.Reader, nil)
	if err != nil {
		t.Fatal(err)
	}
	return response, stream
}

func TestAPortIsAnOriginThatEndsWithItsSandboxOrItsSet(t *testing.T) {
	a := newAgent(t, sable.Spec{})
	says(t, a.call("expose_port", "port", "70000"), true, "from 1 to 65535")
	early := a.call("expose_port", "port", "8000")
	says(t, early, false, early.URL, "Nothing listens")
	a.python(site)
	if again := a.call("expose_port", "port", "8000"); again.URL != early.URL || strings.Contains(again.Text, "Nothing") {
		t.Errorf("got %+v after %s", again, early.URL)
	}
	own, _ := url.Parse(early.URL)
	other, _ := url.Parse(a.call("expose_port", "port", "8001").URL)
	response, _ := visit(t, own, own.Host, "")
	if body, _ := io.ReadAll(response.Body); string(body) != "/a?b;c" || len(response.Cookies()) != 1 || !strings.HasSuffix(own.Hostname(), ".localhost") {
		t.Errorf("%s gave %q and %v", own, body, response.Header)
	}
	for _, host := range []string{"127.0.0.1", "localhost", other.Host, own.Hostname() + ".example"} {
		if response, _ := visit(t, own, host, ""); response.StatusCode != http.StatusNotFound {
			t.Errorf("the name %s gave %s", host, response.Status)
		}
	}

	bound := &agent{Set: tools.Bind(a.sandboxes[0]), t: t}
	borrowed, _ := url.Parse(bound.call("expose_port", "port", "8000").URL)
	for _, c := range []struct {
		url *url.URL
		end func() error
	}{{borrowed, bound.Close}, {own, a.sandboxes[0].Close}} {
		_, socket := visit(t, c.url, c.url.Host, "Connection: Upgrade\r\nUpgrade: websocket\r\n")
		fmt.Fprintln(socket, "ping")
		socket.Flush()
		if echo, err := socket.ReadString('\n'); echo != "ping\n" || c.end() != nil {
			t.Fatalf("got %q, %v", echo, err)
		}
		if _, err := socket.ReadByte(); err == nil || os.IsTimeout(err) {
			t.Errorf("the connection outlived its URL: %v", err)
		}
	}
}
