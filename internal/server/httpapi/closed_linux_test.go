package httpapi

import (
	"encoding/json"
	"net/http"
	"path"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/server/apikeys"
)

// recorded waits for the one record of a kind that a sandbox has, and decodes its body.
func recorded[T any](c *client, id, kind string) (body T) {
	c.t.Helper()
	var records []api.Record
	eventually(c.t, "a record of kind "+kind, func() bool {
		records = get[api.Records](c, "GET /v1/audit?kind="+kind+"&sandbox="+id, "").Records
		return len(records) > 0
	})
	if err := json.Unmarshal(records[0].Body, &body); err != nil || len(records) > 1 {
		c.t.Fatalf("%d records of kind %s: %v", len(records), kind, err)
	}
	return body
}

func (c *client) keyID() string {
	id, _ := apikeys.IDOf(c.key)
	return id
}

func TestTheLogSaysWhatACallThatLostItsSandboxWasTold(t *testing.T) {
	r := serve(t, "")
	owner, admin := r.tenant("cut"), r.tenant("admin")
	const cell = `{"code": "print('in')\nimport time; time.sleep(900)"}`
	for name, tc := range map[string]struct {
		route, body  string // of the call
		end, endBody string // the admin's request that ends its sandbox
		reason, hint string
	}{
		"a cell, destroyed":    {"/run", cell, "DELETE %", "", "destroyed", "The sandbox was destroyed during the call"},
		"a cell, expired":      {"/run", cell, "POST %/extend", `{"lifetime": "1ms"}`, "lifetime", "The sandbox reached the end of its lifetime during the call"},
		"a command, destroyed": {"/exec", `{"command": "echo in; sleep 900"}`, "DELETE %", "", "destroyed", "The sandbox was destroyed during the call"},
	} {
		t.Run(name, func(t *testing.T) {
			owner, admin := &client{t, r.url, owner.key}, &client{t, r.url, admin.key}
			sandbox := owner.sandbox("{}")
			next := events(t, owner.open("POST "+sandbox+tc.route, strings.NewReader(tc.body), "Accept", "text/event-stream"))
			event, data := next()
			same(t, event, api.EventStdout)
			admin.do(strings.Replace(tc.end, "%", sandbox, 1), tc.endBody)
			for event == api.EventStdout {
				event, data = next()
			}
			var told sable.Result
			if err := json.Unmarshal([]byte(data), &told); err != nil || !told.SandboxLost || !strings.HasPrefix(told.Hint, tc.hint) {
				t.Fatalf("the caller got the event %q with %s", event, data)
			}
			logged := recorded[records.Result](owner, path.Base(sandbox), "result")
			same(t, string(marshal(logged.Result)), string(marshal(told)))
			closed := recorded[records.Closed](owner, path.Base(sandbox), "closed")
			same(t, [4]string{closed.Reason, closed.Key, closed.KeyTenant, closed.Error}, [4]string{tc.reason, admin.keyID(), "admin", ""})
		})
	}
}

func TestClosedNamesTheKeyThatMadeASandboxThatNobodyEnded(t *testing.T) {
	owner := serve(t, "").tenant("idler")
	id := path.Base(owner.sandbox(`{"limits": {"idle_timeout": "1ms"}}`))
	closed := recorded[records.Closed](owner, id, "closed")
	same(t, [3]string{closed.Reason, closed.Key, closed.KeyTenant}, [3]string{"idle", owner.keyID(), "idler"})
}

func TestClosedNamesTheKeyOfAnMCPSession(t *testing.T) {
	r := serve(t, "")
	for range 2 { // the two keys share the tenant's endpoint
		owner := r.tenant("sessions")
		session := must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: r.url + "/mcp", HTTPClient: &http.Client{Transport: keyed(owner.key)}}, nil))
		answer := must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "run_command", Arguments: map[string]string{"command": "true"}}))
		if err := session.Close(); err != nil {
			t.Fatal(err)
		}
		id, _ := answer.StructuredContent.(map[string]any)["sandbox_id"].(string)
		same(t, recorded[records.Closed](owner, id, "closed").Key, owner.keyID())
	}
}
