package e2bapi_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

const (
	statCall = "POST /filesystem.Filesystem/Stat"
	noID     = "0123456789abcdef"
)

func (s *server) sable(t *testing.T, args ...string) string {
	t.Helper()
	cmd := exec.Command(testenv.CLI(), args...)
	cmd.Env = append(os.Environ(), "SABLE_HOME="+filepath.Join(s.dir, "home"))
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("sable %q: %v\n%s", args, err, out)
	}
	return string(out)
}

func (b box) sign(path, operation, expiry string) string {
	sum := sha256.Sum256([]byte(strings.TrimSuffix(path+":"+operation+"::"+b.EnvdAccessToken+":"+expiry, ":")))
	return "/files?" + url.Values{"path": {path}, "signature_expiration": {expiry}, "signature": {"v1_" + base64.RawStdEncoding.EncodeToString(sum[:])}}.Encode()
}

// echo serves the headers of each request, with a cookie, on port 8123.
func (b box) echo() {
	next := b.start(`python3 -c "
import socket
server = socket.create_server(('127.0.0.1', 8123)); print('ready')
while True:
    with server.accept()[0] as c:
        request = c.recv(9999)
        if b'Upgrade: echo' in request:
            c.sendall(b'HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n'); c.sendall(c.recv(9))
        else:
            c.sendall(b'HTTP/1.0 200 OK\r\nSet-Cookie: a=b\r\nCDN-Cache-Control: max-age=60\r\nX-Accel-Expires: 60\r\n\r\n' + request)"`)
	next()
	has(b.t, next(), "stdout")
}

func TestGuards(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "canary") }))
	t.Cleanup(site.Close)
	rule := "site.test" + site.URL[strings.LastIndex(site.URL, ":"):]
	profile := filepath.Join(t.TempDir(), "profile") // as Debian's does
	if err := os.WriteFile(profile, []byte("export PATH=/usr/bin:/bin PROFILE=read\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	s := serve(t, `
templates:
  default: {backend: native, pool: 1}
  closed: {backend: native, writable_root: false}
  code-interpreter-v1: {backend: native, env: {OWN: "yes"}}
  open: {backend: native, allow_hosts: ["`+rule+`"], add_hosts: ["site.test:127.0.0.1"]}
  tight: {backend: native, limits: {memory: 64m, max_timeout: 1s, lifetime: 4m}}
  login: {backend: native, volumes: ["`+profile+`:/etc/profile"], env: {PATH: "/opt/own:/usr/bin:/bin"}}
  ahead: {backend: native, preload: [colorsys], pool: 1}
tenants:
  preload: {templates: [ahead]}
  login: {templates: [login]}
  templates: {templates: [default, code-interpreter-v1]}
  egress: {templates: [default, open]}
  limits: {templates: [tight], max_sandboxes: 1}
  root: {templates: [default, closed]}
  busy: {max_requests: 1}
`, "--hostname", "named.test")

	for name, check := range map[string]func(*testing.T, client){
		"tenants": func(t *testing.T, c client) {
			b, other := c.create("{}"), s.tenant(t, "other")
			own := other.create("{}")
			b.echo()
			for _, route := range []string{"GET ", "DELETE ", "POST /connect", "POST /pause", "POST /timeout", "GET /metrics"} {
				method, rest, _ := strings.Cut(route, " ")
				got := other.expect(404, `"code":404`, method+" "+b.path()+rest, "{}")
				other.expect(404, got, method+" /sandboxes/"+noID+rest, "{}")
			}
			if list := other.expect(200, own.SandboxID, "GET /v2/sandboxes", ""); strings.Contains(list, b.SandboxID) {
				t.Error("another tenant's sandbox is listed")
			}
			// An ID is no credential, and no answer tells whether it exists.
			for port, routes := range map[string][]string{
				"49983": {statCall, "GET /health", "GET /files?path=/etc/hostname"}, "49999": {"POST /execute", "GET /contexts"}, "8123": {"GET /"},
			} {
				for _, route := range routes {
					for _, forged := range []bool{false, true} {
						ask := func(id string) string {
							token := own.EnvdAccessToken
							if forged {
								token = id + token[len(id):]
							}
							return other.with("E2b-Sandbox-Id", id, "E2b-Sandbox-Port", port, "X-Access-Token", token, "E2B-Traffic-Access-Token", token).do(route, "{}")
						}
						same(t, ask(b.SandboxID), ask(noID))
					}
					b.with("E2b-Sandbox-Port", port).expect(map[bool]int{true: 204, false: 200}[route == "GET /health"], "", route, "{}")
				}
			}
		},
		"tokens": func(t *testing.T, c client) {
			b := c.create("{}")
			c.stranger().expect(401, "E2B_API_KEY", "GET /v2/sandboxes", "")
			visitor := c.stranger("E2b-Sandbox-Id", b.SandboxID, "E2B-Traffic-Access-Token", b.TrafficAccessToken, "X-Access-Token", b.TrafficAccessToken[1:])
			visitor.expect(401, "unauthenticated", statCall, "{}")
			visitor.streaming().expect(401, "unauthenticated", "POST /process.Process/Start", framed("{}"))
			visitor.with("E2b-Sandbox-Port", "49999").expect(401, "access token", "POST /execute", `{"code":"1"}`)
			b.with("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("ann:"))).expect(401, "no user", statCall, "{}")

			c.with("Origin", "http://page.test").expect(403, "other origins", "GET /v2/sandboxes", "")
			b.with("Origin", "http://page.test").expect(403, "other origins", statCall, "{}")
			c.with("Host", "rebound.test").expect(403, "--hostname", "GET /v2/sandboxes", "")
			b.with("Host", "49983-"+b.SandboxID+".named.test").expect(403, "--hostname", statCall, "{}")
			c.with("Host", "named.test").expect(200, b.SandboxID, "GET /v2/sandboxes", "")
			c.stranger("Host", "49983-"+b.SandboxID+"."+b.Domain, "X-Access-Token", b.EnvdAccessToken).expect(200, "/home/user", statCall, "{}")
			if log := s.Log(); strings.Contains(log, b.EnvdAccessToken) || strings.Contains(log, c.key()) {
				t.Error("the log holds a secret")
			}
		},
		"revocation": func(t *testing.T, c client) {
			b := c.create("{}")
			b.echo()
			second := s.tenant(t, "revocation").box(200, "POST "+b.path()+"/connect", "")
			next := b.start("sleep 600")
			next()
			s.sable(t, "key", "revoke", c.key())
			b.expect(401, "revoked", statCall, "{}")
			b.with("E2b-Sandbox-Port", "8123").expect(401, "revoked", "GET /", "")
			c.stranger().expect(401, "revoked", "GET "+b.sign("/etc/hostname", "read", ""), "")
			has(t, next(), "unauthenticated")
			same(t, second.shell("echo alive"), "alive\n")
		},
		"signatures": func(t *testing.T, c client) {
			b, anyone := c.create("{}"), c.stranger()
			b.expect(200, "", "POST /files?path=page.html", "<script>")
			read := b.sign("page.html", "read", "4000000000")
			response := anyone.open("GET "+read, nil)
			same(t, response.Status+response.Header.Get("Content-Type")+response.Header.Get("X-Content-Type-Options"), "200 OKapplication/octet-streamnosniff")
			anyone.expect(401, "signature", "POST "+read, "replaced")
			anyone.expect(401, "signature", "GET "+strings.Replace(read, "page.html", "other", 1), "")
			anyone.expect(401, "signature", "GET "+strings.Replace(read, "4000000000", "4000000001", 1), "")
			anyone.expect(401, "signature", "GET "+strings.Replace(read, "=4000000000", "=", 1), "")
			anyone.expect(401, "signature", "GET /files?path=page.html", "")
			// A form's filename cannot lead away from the path that was signed.
			anyone.with("Content-Type", "multipart/form-data; boundary=b").expect(200, `"/home/user/signed"`, "POST "+b.sign("signed", "write", ""), form("page.html", "x"))
			anyone.expect(200, "<script>", "GET "+read, "")
			c.expect(204, "", "DELETE "+b.path(), "")
			anyone.expect(401, "signature", "GET "+read, "")
		},
		"ports": func(t *testing.T, c client) {
			b, private := c.create("{}"), c.create(`{"network":{"allowPublicTraffic":false,"maskRequestHost":"app:${PORT}"}}`)
			b.echo()
			private.echo()
			page := c.with("Host", "8123-"+b.SandboxID+"."+b.Domain, "Origin", "http://page.test", "X-Access-Token", b.EnvdAccessToken, "Authorization", "Bearer "+c.key())
			if seen := page.expect(200, "GET /v1/sandboxes HTTP", "GET /v1/sandboxes", ""); strings.Contains(seen, c.key()) || strings.Contains(seen, b.EnvdAccessToken) {
				t.Error("the code saw a secret:", seen)
			}
			same(t, page.open("GET /", nil).Header.Get("Set-Cookie"), "a=b")
			socket := page.with("Connection", "Upgrade", "Upgrade", "echo").open("GET /", nil).Body.(io.ReadWriter)
			must(io.WriteString(socket, "!"))
			same(t, string(must(io.ReadAll(socket))), "!")
			shared := b.with("E2b-Sandbox-Port", "8123").open("GET /", nil).Header // on the API's origin
			same(t, shared.Get("Set-Cookie")+shared.Get("Content-Security-Policy"), "sandbox")
			same(t, shared.Get("Cache-Control")+shared.Get("Vary")+shared.Get("CDN-Cache-Control")+shared.Get("X-Accel-Expires"), "no-store*")
			c.stranger("Host", "8123-"+b.SandboxID+".localhost").expect(403, "not public", "GET /", "")
			c.stranger("Host", "8123-"+b.SandboxID+"."+private.Domain).expect(403, "not public", "GET /", "")
			public := c.create(`{"network":{"allowPublicTraffic":true}}`)
			public.echo()
			c.stranger("Host", "8123-"+public.SandboxID+"."+public.Domain).expect(200, "GET / HTTP", "GET /", "")
			c.stranger("Host", "8123-"+public.SandboxID+".localhost").expect(403, "not public", "GET /", "")
			c.stranger("E2b-Sandbox-Id", public.SandboxID, "E2b-Sandbox-Port", "8123").expect(403, "not public", "GET /", "")
			visitor := c.stranger("Host", "8123-"+private.SandboxID+"."+private.Domain)
			visitor.expect(403, "not public", "GET /", "")
			visitor.with("E2B-Traffic-Access-Token", private.TrafficAccessToken).expect(200, "Host: app:8123", "GET /", "")
		},
		"late-body": func(t *testing.T, c client) {
			// The server answers once it has the head, and only then is the body sent.
			b := c.create("{}")
			next := b.start(`python3 -c "
import socket
server = socket.create_server(('127.0.0.1', 8123)); print('ready')
c = server.accept()[0]; c.recv(9999)
c.sendall(b'HTTP/1.0 200 OK\r\n\r\nearly '); c.sendall(c.recv(9999))"`)
			next()
			has(t, next(), "stdout")
			body, send := io.Pipe()
			defer send.Close()
			answer := b.with("E2b-Sandbox-Port", "8123").open("POST /", body)
			_, _ = io.WriteString(send, "late") // a failure shows in the answer
			got, err := io.ReadAll(answer.Body)
			same(t, err, nil)
			has(t, string(got), "early ", "late")
		},
		"templates": func(t *testing.T, c client) {
			same(t, c.create(`{"templateID":"base"}`).shell("echo $OWN"), "\n")
			same(t, c.create(`{"templateID":"code-interpreter-v1"}`).shell("echo $OWN"), "yes\n")
			s.tenant(t, "ungranted").expect(404, "no such template", "POST /sandboxes", `{"templateID":"code-interpreter-v1"}`)
			c.expect(404, "no such template", "POST /sandboxes", `{"templateID":"open"}`)
		},
		"root": func(_ *testing.T, c client) {
			as := func(b box, user string) box {
				b.client = b.with("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":")))
				return b
			}
			b, closed := c.create("{}"), c.from("closed")
			const who = `{"code":"import os; f'{os.getuid()} {os.getcwd()}'"}`
			as(b, "root").interpreter().expect(200, `"text":"0 /root"`, "POST /execute", who)
			b.interpreter().expect(200, `"text":"1000 /home/user"`, "POST /execute", who)
			b.expect(403, "proc", "GET /files?username=root&path=/proc/1/environ", "")
			b.expect(401, "no user", "GET /files?username=root:root&path=/etc/passwd", "")
			as(closed, "root").expect(400, "writable_root: false", statCall, "{}")
			closed.expect(403, "read-only", "POST /files?path=/usr/file", "")
			// Sable's own API is as closed as it was.
			c.v1().expect(403, "no writable root", "POST /v1/run", `{"code":"1","user":"root"}`)
		},
		"login": func(t *testing.T, c client) {
			b := c.create("{}")
			same(t, b.shell(`bash -l -c 'echo $PROFILE $PATH'`), "read /opt/own:/usr/bin:/bin:/usr/bin:/bin\n")
			has(t, b.shell(`echo 'PATH=/added:$PATH' >> .profile; PATH=/one:/bin bash -l -c 'echo $PATH'`), "/added:/one:/bin:")
			same(t, b.shell(`sh -l -c 'echo $PROFILE'`), "read\n")
		},
		"preload": func(_ *testing.T, c client) {
			const look = `{"code":"import os, sys; ' '.join([os.getcwd(), os.environ['E2B_SANDBOX_ID'], str('colorsys' in sys.modules)])"}`
			b := c.create("{}")
			b.interpreter().expect(200, "/home/user "+b.SandboxID+" True", "POST /execute", look)
			c.create(`{"envVars":{"A":"b"}}`).interpreter().expect(200, " False", "POST /execute", look)
			b = c.create("{}")
			b.expect(200, "", "POST /files?path=colorsys.py", "own = 42")
			b.interpreter().expect(200, `"text":"42"`, "POST /execute", `{"code":"import colorsys; colorsys.own"}`)
		},
		"egress": func(t *testing.T, c client) {
			fetch := "curl -fsS http://" + rule
			closed := c.create(`{"templateID":"base","allow_internet_access":true}`)
			has(t, closed.shell(fetch), "exit status", "`allow_hosts`")
			c.expect(200, `"allowOut":[]`, "GET "+closed.path(), "")
			same(t, c.create(`{"templateID":"open"}`).shell(fetch), "canary")
			same(t, c.create(`{"templateID":"open","network":{"denyOut":["0.0.0.0/0"],"allowOut":["`+rule+`"]}}`).shell(fetch), "canary")
			for _, option := range []string{`"allow_internet_access":false`, `"network":{"denyOut":["0.0.0.0/0"]}`} {
				has(t, c.create(`{"templateID":"open",`+option+`}`).shell(fetch), "exit status")
			}
			later := c.create(`{"templateID":"open","allow_internet_access":false}`)
			for _, step := range [][2]string{
				{`{}`, "canary"}, {`{"denyOut":["127.0.0.9/8"]}`, "a rule excepts"}, {`{"allowOut":["` + rule + `"],"denyOut":["0.0.0.0/0"]}`, "canary"},
				{`{"allow_internet_access":false}`, "no network access"},
			} {
				c.expect(204, "", "PUT "+later.path()+"/network", step[0])
				has(t, later.shell("curl -s http://"+rule), step[1])
			}
			c.expect(403, "`network.allowOut` has", "PUT "+later.path()+"/network", `{"allowOut":["0.0.0.0/0"]}`)
			c.expect(400, "dnsServers", "PUT "+later.path()+"/network", `{"dnsServers":["192.0.2.53"]}`)
			c.expect(403, "`network.allowOut` has", "POST /sandboxes", `{"templateID":"base","network":{"allowOut":["`+rule+`"]}}`)
		},
		"limits": func(t *testing.T, c client) {
			c.expect(403, "max_lifetime", "POST /sandboxes", `{"timeout":241}`)
			c.expect(403, "`memoryMB` is", "POST /sandboxes", `{"memoryMB":65}`)
			b := c.create(`{"templateID":"base","timeout":300,"memoryMB":48}`) // as older SDKs ask by themselves
			c.expect(429, `"code":429`, "POST /sandboxes", "{}")
			c.v1().expect(429, "quota_exceeded", "POST /v1/sandboxes", "{}")
			c.expect(403, "max_lifetime", "POST "+b.path()+"/timeout", `{"timeout":240}`)
			has(t, b.shell("head -c 200M /dev/zero | tail"), "memory limit of 48MiB")
			has(t, b.with("Connect-Timeout-Ms", "60000").shell("sleep 600"), "deadline_exceeded", "time limit of 1s")
			b.interpreter().expect(200, `"name":"TimeoutError"`, "POST /execute", `{"code":"sleep 600","language":"bash"}`)
			b.with("Content-Encoding", "gzip").expect(507, "disk", "POST /files?path=big", gzipped(strings.Repeat("x", 25<<20)))
			b.expect(403, "proc", "GET /files?path=/proc/1/environ", "")
			b.expect(403, "proc", "POST /filesystem.Filesystem/ListDir", `{"path":"/proc/1/fd"}`)
		},
		"busy": func(t *testing.T, c client) {
			b := c.create("{}")
			eventually(t, "the create to be over", func() bool { return strings.Contains(b.start("sleep 600")(), "pid") })
			b.expect(429, "resource_exhausted", statCall, "{}")
		},
		"audit": func(t *testing.T, c client) {
			b := c.create("{}")
			b.shell("echo made > by-command")
			b.interpreter().expect(200, "end_of_execution", "POST /execute", `{"code":"open('by-cell', 'w').close()","env_vars":{"PASSING":"hush"}}`)
			b.expect(200, "", "POST /files?path=uploaded", "text")
			b.expect(200, "", "POST /filesystem.Filesystem/MakeDir", `{"path":"folder"}`)
			b.expect(200, "", "POST /filesystem.Filesystem/Move", `{"source":"uploaded","destination":"moved"}`)
			c.expect(204, "", "POST "+b.path()+"/pause", "")
			c.expect(201, "", "POST "+b.path()+"/connect", "")
			c.expect(204, "", "DELETE "+b.path(), "")
			story := s.sable(t, "audit", "show", b.SandboxID)
			has(t, story, "echo made > by-command", "/home/user/by-command", "/home/user/by-cell", "write /home/user/uploaded",
				"mkdir /home/user/folder", "move /home/user/uploaded to /home/user/moved", "paused", "resumed")
			records := c.v1().expect(200, "PASSING", "GET /v1/audit?sandbox="+b.SandboxID, "")
			same(t, strings.Contains(records, "hush"), false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check(t, s.tenant(t, name))
		})
	}
}

func TestPortsStayClosed(t *testing.T) {
	t.Parallel()
	c := serve(t, "templates: {default: {backend: native}}", "--proxy-listen", "off", "--hostname", "*.wild.test").tenant(t, "acme")
	c.create("{}").with("E2b-Sandbox-Port", "8123").expect(400, "--proxy-listen", "GET /", "")
	c.expect(400, "public ports", "POST /sandboxes", `{"network":{"allowPublicTraffic":true}}`)
}

// form has a part for each name and content, with the boundary "b".
func form(files ...string) (body string) {
	for ; len(files) > 0; files = files[2:] {
		body += fmt.Sprintf("--b\r\nContent-Disposition: form-data; name=\"file\"; filename=%q\r\n\r\n%s\r\n", files[0], files[1])
	}
	return body + "--b--\r\n"
}
