package httpapi

import (
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/sable/sable/internal/api"
)

func TestPauseAndResumeAreRecordedAndKeepTheLifetime(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox(`{"limits": {"lifetime": "1h"}}`)
	before := get[api.Sandbox](acme, "GET "+sandbox, "")
	same(t, before.State, "running")
	for _, step := range [][2]string{{"/pause", "paused"}, {"/pause", "paused"}, {"/resume", "running"}, {"/resume", "running"}} {
		now := get[api.Sandbox](acme, "POST "+sandbox+step[0], "")
		same(t, now.State, step[1])
		same(t, now.ExpiresAt.Equal(*before.ExpiresAt), true)
		acme.ok("GET "+sandbox+"/usage", "")
		if now.State == "paused" {
			acme.refused(api.SandboxPaused, "POST "+sandbox+"/exec", `{"command": "true"}`)
			acme.refused(api.SandboxPaused, "POST "+sandbox+"/folders?path=d", "")
		}
	}
	acme.ok("POST "+sandbox+"/folders?path=d", "")
	acme.refused(api.Conflict, "POST "+sandbox+"/folders?path=d", "")
	acme.ok("POST "+sandbox+"/move?path=d&to=e", "")
	acme.ok("DELETE "+sandbox, "")
	var kinds []string
	for _, record := range get[api.Records](acme, "GET /v1/audit?sandbox="+path.Base(sandbox), "").Records {
		kinds = append(kinds, record.Kind)
	}
	same(t, strings.Join(kinds, " "), "opened paused resumed transfer transfer transfer closed")
}

func TestWatchesStreamAndAreBounded(t *testing.T) {
	acme := serve(t, "").tenant("acme")
	sandbox := acme.sandbox("")
	acme.refused(api.FileNotFound, "GET "+sandbox+"/watch?path=missing", "")
	var last *http.Response
	for range 16 {
		last = acme.open("GET "+sandbox+"/watch", nil)
		defer last.Body.Close()
		same(t, last.StatusCode, http.StatusOK)
	}
	acme.refused(api.QuotaExceeded, "GET "+sandbox+"/watch", "")
	last.Body.Close()
	eventually(t, "a hang-up to free its watch", func() bool { return acme.do("GET "+sandbox+"/watch?path=missing", "").status == http.StatusNotFound })

	next := events(t, acme.open("GET "+sandbox+"/watch", nil))
	acme.ok("POST "+sandbox+"/folders?path=%ff", "")
	if name, data := next(); name != api.EventChange || !strings.Contains(data, `"path_base64":"/w==","change":"created"`) {
		t.Errorf("the first event is %s %s", name, data)
	}
	acme.ok("DELETE "+sandbox, "")
	if name, data := next(); name != api.EventError || !strings.Contains(data, string(api.SandboxLost)) {
		t.Errorf("the last event is %s %s", name, data)
	}
}
