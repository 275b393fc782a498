package console

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/sable/sable/internal/api"
)

func (d *desk) pagesLive(t *testing.T) {
	u := d.user(t, "crowd")
	var ids []string
	for range pageRows + 1 {
		id, box := u.sandbox(api.Setup{Limits: api.Limits{Memory: "32m"}})
		defer func() { _ = box.Destroy(t.Context()) }() // the page kills one
		ids = append(ids, id)
	}
	p := d.signIn(u, "#/live")
	const listed, pager = "$$('tbody a').map(a => a.innerText)", "$('.pager .buttons').innerText"
	p.until(listed, strings.Join(ids[:pageRows], ","))
	p.until(pager, "Newer")
	p.visit(p.eval("$('.pager a:not([hidden])').hash"))
	p.until(listed, ids[pageRows])
	p.until(pager, "Older")

	// A page that has emptied gives way to the last that is left.
	p.use("tbody .danger")
	p.use("dialog .danger")
	p.until(listed, strings.Join(ids[:pageRows], ","))
	p.until(pager, "")
}

func (d *desk) killsAPausedSandboxFromItsTimeline(t *testing.T) {
	u := d.user(t, "sleeper")
	e2b := func(path, body string) {
		got := u.send("POST /sandboxes"+path, body, "X-API-Key", u.key, "Content-Type", "application/json")
		if got.status >= http.StatusMultipleChoices {
			t.Fatalf("%s: got %+v", path, got)
		}
	}
	e2b("", `{"templateID": "base"}`)
	id := get[live](u, "/console/live").Sandboxes[0].ID
	p := d.signIn(u, "")
	p.eval("(window.wait = setTimeout, window.setTimeout = (step, ms) => wait(step, ms / 20))") // so that it polls sooner
	p.visit("#/live")
	const marks = "$$('tbody .badge, .title .badge').map(badge => badge.innerText).filter(text => !text.startsWith('writable root'))"
	p.sees("tbody", id)
	p.sees("tbody", "writable root, as user")
	p.until(marks, "")
	e2b("/"+id+"/pause", "{}")
	p.until(marks, "paused")
	p.shoot("paused")
	p.press("j", "Enter")
	p.sees(".timeline", "Sandbox paused")
	p.until(marks, "paused")
	e2b("/"+id+"/connect", `{"timeout": 600}`)
	p.sees(".timeline", "Sandbox resumed")
	same(t, u.send("PUT /v1/sandboxes/"+id+"/network", `{"allow_hosts": []}`, "Content-Type", "application/json").status, http.StatusOK)
	p.sees(".timeline", "Allowed hosts are now: none (by key ")
	p.until(marks, "live")

	// An answer that fails says nothing of whether the sandbox lives.
	p.eval(`(window.real = fetch, window.failed = 0, window.fetch = (url, options) => url.includes("/live") && ++failed ? Promise.reject() : real(url, options))`)
	p.until("failed > 1", "true")
	same(t, p.eval(marks), "live")
	p.eval("window.fetch = real")

	e2b("/"+id+"/pause", "{}")
	p.use(".title .danger")
	p.use("dialog .danger")
	p.sees(".timeline", "Sandbox closed")
	p.until(fmt.Sprintf("[%s, $('.title .danger')]", marks), "closed,")
	same(t, u.do("GET /v1/sandboxes/"+id).status, http.StatusNotFound)
}
