package httpapi

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/service"
	"github.com/sable/sable/internal/testing/testenv"
)

const rootTemplates = `
templates: {default: {pool: 1}, machine: {writable_root: true, user: root, pool: 1}}
tenants: {acme: {templates: [default, machine]}}`

func TestARequestOnlyNarrowsAWritableRoot(t *testing.T) {
	acme := serve(t, rootTemplates).tenant("acme")
	for _, setup := range []string{`"user": "root"`, `"user": "user:0"`, `"writable_root": true`} {
		acme.refused(api.ExceedsTemplate, "POST /v1/sandboxes", "{"+setup+"}")
		acme.refused(api.ExceedsTemplate, "POST /v1/run", `{"code": "1", `+setup+"}")
	}
	acme.refused(api.InvalidRequest, "POST /v1/sandboxes", `{"template": "machine", "user": "a:b:c"}`)
	acme.refused(api.InvalidRequest, "POST /v1/sandboxes", `{"template": "machine", "user": "absent"}`)
	acme.refused(api.InvalidRequest, "POST /v1/sandboxes", `{"template": "machine", "user": "root", "writable_root": false}`)

	// Each template has a pool, which must not serve a request for another kind of sandbox.
	for setup, want := range map[string]string{
		`"user": "user"`:                                "user false",
		`"template": "machine"`:                         "root true",
		`"template": "machine", "user": "user"`:         "user true",
		`"template": "machine", "writable_root": false`: "user false",
	} {
		made := get[api.Sandbox](acme, "POST /v1/sandboxes", "{"+setup+"}")
		same(t, fmt.Sprint(made.User, " ", made.WritableRoot), want)
		const code = `"code": "import os; print(os.environ['USER'], str(not os.statvfs('/').f_flag & os.ST_RDONLY).lower(), end='')"`
		same(t, get[sable.Result](acme, "POST /v1/run", "{"+code+", "+setup+"}").Stdout, want)
	}

	closed := acme.sandbox("{}")
	acme.refused(api.InvalidRequest, "POST "+closed+"/exec", `{"command": "id", "user": "root"}`)
	acme.refused(api.InvalidRequest, "GET "+closed+"/files?path=/etc/passwd&user=root", "")
	acme.ok("GET "+closed+"/entries?user=user", "")
}

func TestEachCallMayNameItsUser(t *testing.T) {
	acme := serve(t, rootTemplates).tenant("acme")
	made := get[api.Sandbox](acme, "POST /v1/sandboxes", `{"template": "machine", "user": "user"}`)
	testenv.That(t, !slices.ContainsFunc(made.Isolation.Weakened, func(w sable.Weakness) bool { return w.Guard == "users" }), "root, or subordinate ids")
	sandbox := "/v1/sandboxes/" + made.ID

	const line = `{"command": "stat -c %U $HOME/a; id -un", "user": "root", "files": [{"path": "/root/a"}]}`
	same(t, get[sable.Result](acme, "POST "+sandbox+"/exec", line).Stdout, "root\nroot\n")
	started := get[api.Command](acme, "POST "+sandbox+"/commands", line)
	same(t, get[api.Command](acme, "GET "+sandbox+"/commands/"+started.ID+"?wait=5m", "").Stdout, "root\nroot\n")
	acme.ok("POST "+sandbox+"/run", `{"code": "import os; x = os.getuid()", "user": "root"}`)
	same(t, get[sable.Result](acme, "POST "+sandbox+"/run", `{"code": "print('x' in globals())"}`).Stdout, "False\n")
	same(t, get[sable.Result](acme, "POST "+sandbox+"/run", `{"code": "print(x)", "user": "root"}`).Stdout, "0\n")

	for _, route := range []string{
		"PUT /files?path=/root/b", "PUT /folders?path=/root/c", "POST /folders?path=/root/d", "PUT /links?path=/root/e&target=a", "POST /move?path=/root/b&to=/root/f",
		"GET /files?path=/root/f", "GET /stat?path=/root/f", "GET /entries?path=/root", "GET /walk?path=/root", "DELETE /files?path=/root/f",
	} {
		route = strings.Replace(route, " ", " "+sandbox, 1)
		acme.refused(api.PermissionDenied, route, "")
		if got := acme.do(route+"&user=root", ""); got.status >= 300 {
			t.Errorf("%s as root: %+v", route, got)
		}
	}
	records := get[api.Records](acme, "GET /v1/audit?kind=transfer&sandbox="+path.Base(sandbox), "").Records
	for i, user := range []string{"root", "user"} {
		if body := string(records[len(records)-1-i].Body); !strings.Contains(body, `"user":"`+user+`"`) {
			t.Errorf("%s is not in %s", user, body)
		}
	}

	// Another user's interpreters count among the named ones, which root has one of already.
	for n := range service.MaxInterpreters - 1 {
		acme.ok("POST "+sandbox+"/run", fmt.Sprintf(`{"code": ":", "language": "bash", "interpreter": "a", "user": "%d"}`, 2000+n))
	}
	acme.refused(api.Conflict, "POST "+sandbox+"/run", `{"code": "1", "user": "3000"}`)
}
