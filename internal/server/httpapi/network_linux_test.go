package httpapi

import (
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/sable/sable/internal/api"
)

// No code here makes a connection.
func TestTheRulesOfALiveSandboxChangeWithinItsTemplate(t *testing.T) {
	t.Setenv("TOKEN", "canary")
	r := serve(t, `
templates: {default: {allow_hosts: ["@internet"], secrets: [TOKEN@a.example]}}
tenants: {acme: {secrets: [TOKEN]}}`)
	acme := r.tenant("acme")
	sandbox := acme.sandbox(`{"allow_hosts": []}`)
	route := "PUT " + sandbox + "/network"
	described := func(has, lacks string) {
		t.Helper()
		if text := acme.do("GET "+sandbox+"/tools", "").body; !strings.Contains(text, has) || strings.Contains(text, lacks) {
			t.Errorf("the tools should say %q and not %q: %s", has, lacks, text)
		}
	}
	described("There is no network access", "$TOKEN")
	same(t, acme.shell(sandbox, "printf %.12s $TOKEN"), "sable-secret")
	same(t, fmt.Sprint(get[api.Sandbox](acme, route, `{"allow_hosts": ["@internet", "!192.0.2.0/24"]}`).AllowHosts), "[!192.0.2.0/24 @internet]")
	described("the public internet. It does not reach 192.0.2.0/24. These stand for credentials", "There is no network")
	r.tenant("admin").ok(route, `{"allow_hosts": ["@pypi"]}`)
	described("only pypi.org", "$TOKEN")

	for body, code := range map[string]api.Code{
		`{"allow_hosts": ["10.0.0.0/8"]}`:   api.ExceedsTemplate,
		`{"allow_hosts": ["127.0.0.1:22"]}`: api.ExceedsTemplate,
		`{"allow_hosts": ["http://a.b"]}`:   api.InvalidRequest,
		`{"allow_hosts": null}`:             api.InvalidRequest,
		`{}`:                                api.InvalidRequest,
		`{"allow_hosts": [` + strings.Repeat(`"a.example",`, 300) + `"a.example"]}`: api.InvalidRequest,
	} {
		acme.refused(code, route, body)
	}
	r.tenant("other").refused(api.SandboxNotFound, route, `{"allow_hosts": []}`)
	same(t, fmt.Sprint(get[api.Sandbox](acme, "GET "+sandbox, "").AllowHosts), "[pypi.org files.pythonhosted.org]")

	changes := get[api.Records](acme, "GET /v1/audit?kind=rules&sandbox="+path.Base(sandbox), "").Records
	if len(changes) != 2 || !strings.Contains(string(changes[0].Body), `"key_tenant":"acme"`) || !strings.Contains(string(changes[1].Body), `"key_tenant":"admin"`) {
		t.Errorf("the log has %+v", changes)
	}
}
