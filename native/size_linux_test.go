package native_test

import (
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

// threePages has each page tell the script that it has run, and keeps them all open.
const threePages = `
import http.server, os, subprocess, time, urllib.request
loaded = set()
class Pages(http.server.BaseHTTPRequestHandler):
    timeout = 1  # the browser opens connections ahead
    def do_GET(self):
        if self.path.endswith("/ran"): loaded.add(self.path)
        self.send_response(200); self.send_header("Content-Type", "text/html"); self.end_headers()
        self.wfile.write(b"<script>fetch(location + '/ran')</script>")
server = http.server.HTTPServer(("127.0.0.1", 0), Pages)
flags = "headless no-sandbox disable-quic no-first-run disable-background-networking disable-component-update disable-sync remote-debugging-port=9222"
local = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
browser = subprocess.Popen(["chromium", *("--" + flag for flag in flags.split()), local, "--user-data-dir=/tmp/profile", "about:blank"], stderr=subprocess.PIPE)
next(line for line in browser.stderr if b"DevTools listening" in line)
for page in range(3):
    urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:9222/json/new?http://127.0.0.1:{server.server_port}/{page}", method="PUT"))
    while len(loaded) <= page: server.handle_request()
print(*sorted(loaded))
`

func TestTheDefaultLimitsFit(t *testing.T) {
	for name, c := range map[string]struct {
		program, want string
		code          sable.Code
	}{
		"a browser": {"chromium", "/0/ran /1/ran /2/ran\n", sable.Code{Source: threePages}},
		"Node's garbage": {"node", "done\n", sable.Code{
			Language: sable.JavaScript, Source: "const k=[];for(let i=0;i<600;i++)k[i%100]=new Array(2e5).fill(i);console.log('done')",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Slow(t)
			t.Parallel()
			testenv.Program(t, c.program)
			r, err := sable.Run(t.Context(), native.New(), sable.Spec{Limits: sable.Limits{Timeout: 4 * time.Minute}}, c.code)
			if err != nil || r.Stdout != c.want || len(r.LimitsHit) > 0 {
				t.Errorf("got %+v, %v", r, err)
			}
		})
	}
}
