package console

import (
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client/clienttest"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/server/apikeys"
)

func guarded(u *user) {
	routes := new(Console).Routes()
	maps.Copy(routes, (&Console{logOnly: true}).Routes())
	for route := range routes {
		for _, key := range []string{"", apikeys.Generate()} {
			same(u.t, (&user{u.t, u.url, key}).do(route).status, http.StatusUnauthorized)
		}
	}
	for _, route := range []string{"GET /", "GET /console/web/main.js", "GET /console/activity"} {
		same(u.t, u.do(route).status, http.StatusOK)
		same(u.t, u.do(route, "Host", "rebound.example").status, http.StatusForbidden)
		same(u.t, u.do(route, "Origin", "https://other.example").status, http.StatusForbidden)
		same(u.t, u.do(route, "Origin", "null").status, http.StatusForbidden)
	}
	for _, file := range []string{"none.js", "index.html", "..%2fpage.go"} {
		same(u.t, u.do("GET /console/web/"+file).status, http.StatusNotFound)
	}
}

func TestRoutes(t *testing.T) {
	s := serve(t, "")
	t.Run("need a key and the right host", func(t *testing.T) { guarded(s.user(t, "acme")) })

	t.Run("another tenant's ids answer as if they did not exist", func(t *testing.T) {
		owner, other, admin := s.user(t, "owner"), s.user(t, "other"), s.user(t, "admin")
		id, box := owner.sandbox(api.Setup{})
		call := owner.run(box, `open("f", "w").write("private")`, "").ID
		seqs := map[string]int64{}
		for _, r := range get[timeline](owner, "/console/timeline?sandbox="+id).Records {
			seqs[r.Kind] = r.Seq
		}
		// These share a prefix with the owner's, which must not make it ambiguous.
		twin := id[:6] + "-twin"
		s.record(t, calls("other", twin, 30)...)
		same(t, get[auditlog.Filter](other, "/console/find?id="+twin).Sandbox, twin)
		s.record(t, entry("other", call[:6]+"-twin", "", "opened", "{}"))
		same(t, get[auditlog.Filter](owner, "/console/find?id="+call[:6]), auditlog.Filter{Sandbox: id, Call: call})
		same(t, admin.do("GET /console/find?id="+call[:6]).status, http.StatusBadRequest)

		sides := fmt.Sprintf("&record=%d&after=%d", seqs["files"], seqs["content"])
		for path, word := range map[string]string{
			"/console/timeline?sandbox={id}": id, "/console/timeline?sandbox={id}&call={call}": id, "/console/diff?sandbox={id}" + sides: "+private",
			"/console/find?id={id}": id, "/console/find?id={call}": id, "/console/live?sandbox={id}": id, "/console/live": id,
			"/console/activity?tenant={tenant}": call, "/console/activity?status=ok": call, "/console/activity?of=sandboxes": id, "/console/activity": call,
			"/console/timeline?sandbox=" + twin + "&call={call}": "", "/console/diff?sandbox=" + twin + sides: "",
		} {
			route := "GET " + strings.NewReplacer("{id}", id, "{call}", call, "{tenant}", "owner").Replace(path)
			got := other.do(route)
			same(t, got, other.do("GET "+strings.NewReplacer("{id}", "0123456789", "{call}", "0123456789", "{tenant}", "none").Replace(path)))
			if strings.Contains(got.body, id) || strings.Contains(got.body, call) || strings.Contains(got.body, "private") {
				t.Errorf("%s gave away %s", route, got.body)
			}
			for _, u := range []*user{owner, admin} {
				if got := u.do(route); !strings.Contains(got.body, word) {
					t.Errorf("%s lacks %s: %s", route, word, got.body)
				}
			}
		}

		eventually(t, "a verdict", func() bool { return get[chain](admin, "/console/chain").Report != nil })
		if got := get[chain](other, "/console/chain"); got.State != "verified" || got.Report != nil {
			t.Errorf("a tenant is told %+v", got)
		}
		same(t, other.do("POST /console/chain").status, http.StatusForbidden)
	})

	t.Run("a server shows no host folders, and its tenants only to an admin", func(t *testing.T) {
		admin := s.user(t, "admin")
		for _, path := range []string{"", "/of?id=abcd", "/diff?id=abcd&name=f"} {
			same(t, admin.do("GET /console/changes"+path).status, http.StatusNotFound)
		}
		s.record(t, calls("listed", "listed", 1)...)
		same(t, slices.Contains(get[[]string](admin, "/console/tenants"), "listed"), true)
		same(t, len(get[[]string](s.user(t, "acme"), "/console/tenants")), 0)
	})

	t.Run("looking does not keep a sandbox alive", func(t *testing.T) {
		acme := s.user(t, "acme")
		id, box := acme.sandbox(api.Setup{})
		used := func() time.Time { return must(clienttest.Inspect(t.Context(), box)).UsedAt }
		before := used()
		eventually(t, "its usage", func() bool { return get[live](acme, "/console/live?sandbox="+id).Sandboxes[0].Usage != nil })
		same(t, used(), before)
	})

	t.Run("a page does not start between a change and its contents", func(t *testing.T) {
		entries := calls("acme", "sides", 1)
		for range pageRecords + 5 {
			entries = append(entries, entry("acme", "sides", "", "content", "{}"))
		}
		s.record(t, append(entries, entry("acme", "sides", "", "files", "{}"))...)
		page := get[timeline](s.user(t, "acme"), "/console/timeline?sandbox=sides&before=end")
		same(t, page.Records[0].Seq, page.First.Seq+2)
		same(t, page.More, true)
	})

	t.Run("the last page reaches the end of large records", func(t *testing.T) {
		var entries []auditlog.Entry
		for range 8 {
			e := entry("acme", "large", "large-1", "stream", "{}")
			e.Data = make([]byte, pageBytes/4)
			entries = append(entries, e)
		}
		s.record(t, append(entries, entry("acme", "large", "", "closed", "{}"))...)
		acme := s.user(t, "acme")
		last := get[timeline](acme, "/console/timeline?sandbox=large&before=end")
		same(t, last.Records[len(last.Records)-1].Kind, "closed")
		earlier := get[timeline](acme, fmt.Sprint("/console/timeline?sandbox=large&before=", last.Records[0].Seq))
		same(t, earlier.Records[len(earlier.Records)-1].Seq >= last.Records[0].Seq-1, true)
	})

	t.Run("bad input", func(t *testing.T) {
		acme := s.user(t, "acme")
		s.record(t, calls("acme", "input", 1)...)
		for _, path := range []string{
			"activity?at=x", "activity?at=1_2_3", "activity?limit=-1", "activity?since=yesterday", "activity?since=2026-01-02T00:00:00Z&until=2026-01-01T00:00:00Z",
			"find?id=ab", "live?skip=x", "timeline?sandbox=input&from=x", "timeline?sandbox=input&before=-1", "diff?sandbox=input", "diff?sandbox=input&record=x",
		} {
			if got := acme.do("GET /console/" + path); got.status != http.StatusBadRequest {
				t.Errorf("%s: got %+v", path, got)
			}
		}
		same(t, len(get[live](acme, "/console/live?skip=9223372036854775807").Sandboxes), 0)
	})
}

func TestAuditUIServesOnlyTheLogAndOnlyToItsKey(t *testing.T) {
	h := home(t.TempDir())
	url, key, _ := strings.Cut(h.ui(t), "/#key=")
	u := &user{t, url, key}
	guarded(u)
	stored := &user{t, url, h.sable("key", "create", "--admin")}
	if got := stored.do("GET /console/activity"); got.status != http.StatusUnauthorized || !strings.Contains(got.body, "`sable audit ui` printed") {
		t.Errorf("a stored key got %+v", got)
	}
	for _, route := range []string{"POST /console/try", "POST /v1/run", "POST /v1/sandboxes", "POST /mcp", "POST /sandboxes"} {
		same(t, u.do(route, "X-API-Key", key).status, http.StatusNotFound)
	}
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "unix:" + string(h) + "/socket", ""} {
		_, err := h.command("audit", "ui", "--listen", address).Output()
		if failed, ok := err.(*exec.ExitError); !ok || failed.ExitCode() != 125 || !strings.Contains(string(failed.Stderr), "not on loopback") { //nolint:errorlint // exec does not wrap it
			t.Errorf("--listen %q: %v", address, err)
		}
	}
}
