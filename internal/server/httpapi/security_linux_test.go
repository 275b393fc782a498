package httpapi

import (
	"io"
	"net/http"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/apikeys"
	"github.com/sable/sable/internal/server/httpx"
)

// routes lists "METHOD /path" from the OpenAPI document, so that no new route escapes these tests.
func routes(c *client) (all []string) {
	for path, methods := range get[struct{ Paths map[string]map[string]any }](c, "GET /openapi.json", "").Paths {
		for method := range methods {
			all = append(all, strings.ToUpper(method)+" "+path)
		}
	}
	return append(all, "POST /mcp", "GET /openapi.json")
}

func TestEveryRouteNeedsAKey(t *testing.T) {
	r := serve(t, "")
	acme := r.tenant("acme")
	for _, key := range []string{"", "sable", apikeys.Generate()} {
		stranger := &client{t, r.url, key}
		for _, route := range append(routes(acme), "GET /nowhere") {
			if route == routeHealth {
				stranger.ok(route, "")
			} else {
				same(t, stranger.refused(api.Unauthorized, route, "{}").header.Get("WWW-Authenticate"), "Bearer")
			}
		}
	}
}

func TestARevokedKeyStopsAtOnce(t *testing.T) {
	r := serve(t, "")
	acme := r.tenant("acme")
	next := events(t, acme.open("GET "+acme.start(acme.sandbox(""), "sleep", "600")+"/events", nil))
	if err := r.keys.Revoke(acme.key); err != nil {
		t.Fatal(err)
	}
	acme.refused(api.Unauthorized, "GET /v1/sandboxes", "")
	if name, data := next(); name != api.EventError || !strings.Contains(data, "unauthorized") {
		t.Errorf("its stream ended with %s %s", name, data)
	}
}

func TestHostAndOriginAreChecked(t *testing.T) {
	r := serve(t, "", func(o *Options) { o.Hosts = []string{"sable.example"} })
	acme := r.tenant("acme")
	for _, route := range []string{"GET /v1/sandboxes", "POST /mcp", routeHealth} {
		for _, host := range []string{"rebound.example", "localhost.rebound.example:80", "127.0.0.1.example"} {
			acme.refused(api.Forbidden, route, "", "Host", host)
		}
		for _, origin := range []string{"https://other.example", "null", r.proxy} {
			acme.refused(api.Forbidden, route, "", "Origin", origin)
		}
	}
	for _, header := range [][]string{{"Host", "localhost:1"}, {"Host", "SABLE.example."}, {"Host", "[::1]:1"}, {"Origin", r.url}} {
		same(t, acme.do("GET /v1/sandboxes", "", header...).status, http.StatusOK)
	}
}

func TestAnotherTenantsIDsAnswerAsIfTheyDidNotExist(t *testing.T) {
	r := serve(t, "templates: {theirs: {}}\ntenants: {owner: {templates: [default, theirs]}}")
	owner, other, admin := r.tenant("owner"), r.tenant("other"), r.tenant("admin")
	sandbox := owner.sandbox(`{"files": [{"path": "f", "content": "private"}]}`)
	id, command := path.Base(sandbox), path.Base(owner.start(sandbox, "cat"))
	owner.ok("POST "+sandbox+"/ports", `{"port": 80}`)
	expired := owner.sandbox(`{"limits": {"lifetime": "1ms"}}`)
	eventually(t, "the end of a lifetime", func() bool { return owner.do("GET "+expired, "").status == http.StatusGone })

	walk := []string{"POST /mcp?sandbox={id}", "GET /v1/audit?sandbox={id}", "GET /v1/audit?call={command}"}
	for _, route := range routes(owner) {
		if strings.Contains(route, "{") {
			walk = append(walk, route+"?path=f")
		}
	}
	if len(walk) < 24 {
		t.Fatalf("only these routes were found: %q", walk)
	}
	own := path.Base(other.sandbox(""))
	for _, route := range walk {
		ask := func(id, command, body string) reply {
			filled := strings.NewReplacer("{id}", id, "{command}", command, "{port}", "80").Replace(route)
			if regexp.MustCompile(`\{\w+\}`).MatchString(filled) {
				t.Fatalf("this test has no ID for %s", route)
			}
			return other.do(filled, body)
		}
		for _, body := range []string{"{}", `{"code": "1"}`, `{"command": "true"}`} {
			missing := ask("0123456789abcdef", "0123456789abcdef", body)
			for _, id := range []string{id, path.Base(expired)} {
				if got := ask(id, command, body); got.status != http.StatusNotFound || got.body != missing.body {
					t.Errorf("%s: got %d %s, and for no sandbox %d %s", route, got.status, got.body, missing.status, missing.body)
				}
			}
		}
		if strings.Contains(route, "{command}") { // theirs, by way of one's own sandbox
			body := map[string]string{"signal": `{"signal": "SIGKILL"}`, "resize": `{"rows": 1, "cols": 1}`, "stdin": `{}`}[strings.TrimSuffix(path.Base(route), "?path=f")]
			same(t, ask(own, command, body).status, http.StatusNotFound)
		}
	}
	other.refused(api.NotFound, "GET /v1/audit?tenant=owner", "")
	same(t, other.refused(api.TemplateNotFound, "POST /v1/sandboxes", `{"template": "theirs"}`).body, other.do("POST /v1/sandboxes", `{"template": "none"}`).body)
	other.refused(api.TemplateNotFound, "POST /mcp?template=theirs", "{}")
	for route, word := range map[string]string{
		"GET /v1/sandboxes": id, "GET /v1/sandboxes?tenant=owner": id, "GET /v1/audit?kind=opened&limit=1000": id, "GET /metrics": `"owner"`,
	} {
		for c, sees := range map[*client]bool{other: false, owner: true, admin: true} {
			if got := c.do(route, ""); got.status != http.StatusOK || strings.Contains(got.body, word) != sees {
				t.Errorf("%s: got %d %.300s", route, got.status, got.body)
			}
		}
	}
	// Nothing of all that reached the sandbox.
	same(t, admin.do("GET "+sandbox+"/files?path=f", "").body, "private")
	same(t, get[api.Command](owner, "GET "+sandbox+"/commands/"+command, "").Running, true)
}

func TestARequestCanOnlyNarrowItsTemplate(t *testing.T) {
	r := serve(t, "templates: {default: {allow_hosts: [a.example, b.example], limits: {memory: 128m, max_timeout: 1m, cpu_time: 30}}}")
	for _, c := range []*client{r.tenant("acme"), r.tenant("admin")} {
		for extra, code := range map[string]api.Code{
			`"limits": {"memory": "129m"}`:   api.ExceedsTemplate,
			`"limits": {"timeout": 61}`:      api.ExceedsTemplate,
			`"allow_hosts": ["c.example"]`:   api.ExceedsTemplate,
			`"allow_hosts": ["*.example"]`:   api.ExceedsTemplate,
			`"options": {"memory": "1g"}`:    api.Forbidden,
			`"options": {"workspace": "/"}`:  api.Forbidden,
			`"host_env": {"KEY": "x"}`:       api.Forbidden,
			`"Options": {"memory": "1g"}`:    api.InvalidRequest,
			`"flags": ["--memory=1g"]`:       api.InvalidRequest,
			`"backend": "process"`:           api.InvalidRequest,
			`"volumes": ["/srv:/srv"]`:       api.InvalidRequest,
			`"limits": {"memory": "0"}`:      api.InvalidRequest,
			`"limits": {"memory": "-1"}`:     api.InvalidRequest,
			`"secrets": ["HOME@a.example"]`:  api.InvalidRequest,
			`"limits": {"idle_timeout": 0 }`: api.InvalidRequest,
		} {
			c.refused(code, "POST /v1/sandboxes", "{"+extra+"}")
			c.refused(code, "POST /v1/run", `{"code": "1", `+extra+"}")
		}
	}
	acme := r.tenant("acme")
	sandbox := acme.sandbox(`{"limits": {"memory": "64m", "ulimit": "nofile=77"}, "allow_hosts": ["b.example"]}`)
	same(t, acme.shell(sandbox, "ulimit -n"), "77\n")
	for _, route := range []string{"/exec", "/commands"} {
		acme.refused(api.ExceedsTemplate, "POST "+sandbox+route, `{"command": "true", "limits": {"timeout": "61s"}}`)
		acme.refused(api.ExceedsTemplate, "POST "+sandbox+route, `{"command": "true", "limits": {"cpu_time": "31s"}}`)
	}
	acme.ok("POST "+sandbox+"/exec", `{"command": "true", "limits": {"timeout": "1m"}}`)
	policy := string(get[api.Records](acme, "GET /v1/audit?kind=opened&sandbox="+path.Base(sandbox), "").Records[0].Body)
	if !strings.Contains(policy, `"memory_bytes":67108864`) || !strings.Contains(policy, `"allow_hosts":["b.example"]`) {
		t.Errorf("the policy is %s", policy)
	}
}

func TestSecretsNeedAGrant(t *testing.T) {
	t.Setenv("TOKEN", "canary")
	r := serve(t, `
templates: {default: {allow_hosts: [a.example], secrets: [TOKEN@a.example]}}
tenants: {granted: {secrets: [TOKEN]}, listed: {templates: [default]}}`)
	token := func(tenant, extra string) string {
		return get[sable.Result](r.tenant(tenant), "POST /v1/run", `{"language": "bash", "code": "printf %.12s $TOKEN"`+extra+"}").Stdout
	}
	same(t, token("granted", ""), "sable-secret")
	same(t, token("granted", `, "allow_hosts": []`), "")
	for _, tenant := range []string{"listed", "unlisted", "admin"} {
		same(t, token(tenant, ""), "")
	}
}

func TestTheAuditLogAndTheKeysAreOutOfReach(t *testing.T) {
	acme, home := serve(t, "").tenant("acme"), os.Getenv("SABLE_HOME")
	sandbox := acme.sandbox("")
	for _, file := range []string{"/audit/key", "/audit/audit.db", "/keys"} {
		if _, err := os.Stat(home + file); err != nil {
			t.Fatal(err)
		}
		same(t, acme.shell(sandbox, "test -e "+home+file+" || echo absent"), "absent\n")
		acme.refused(api.FileNotFound, "GET "+sandbox+"/files?path=../.."+home+file, "")
	}
}

func TestADownloadIsNeverAPage(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	response := acme.open("GET "+acme.sandbox(`{"files": [{"path": "x.html", "content": "<html><script>"}]}`)+"/files?path=x.html", nil)
	defer response.Body.Close()
	same(t, string(must(io.ReadAll(response.Body))), "<html><script>")
	same(t, response.Header.Get("Content-Type")+" "+response.Header.Get("X-Content-Type-Options"), httpx.BytesType+" nosniff")
}
