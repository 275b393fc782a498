package console

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sable/sable/internal/api"
)

// Each way out names a path of CANARY, a server on loopback.
const (
	hostileHTML = `<h1 id=shown style="color: rgb(1, 2, 3)">shown</h1><table><tr><td class=cell>1</table>
<style>@import "CANARY/import"; .cell { color: rgb(4, 5, 6); background: url(CANARY/css) }</style>
<script>top.owned = true; fetch("CANARY/script")</script><img src=x onerror="top.owned = true; fetch('CANARY/handler')">
<img src="CANARY/img"><link rel=stylesheet href="CANARY/link"><link rel=preconnect href="CANARY"><iframe src="CANARY/frame"></iframe>
<object data="CANARY/object"></object><svg><image href="CANARY/svg"/></svg><video poster="CANARY/poster"></video>
<a href="CANARY/a" target=_top>Sign in again</a><form action="CANARY/form"><input type=password autofocus></form>
<p style="}</style><link rel=preconnect href=CANARY>">breakout</p><math><mtext><table><mglyph><style><!--</style><img title="--&gt;&lt;img src=CANARY/mutated&gt;">`
	hostileSVG  = `<svg xmlns="http://www.w3.org/2000/svg" width="90" height="30" onload="top.owned = true"><script>fetch("CANARY/drawn")</script><rect width="90" height="30" fill="teal"/><image href="CANARY/inner"/></svg>`
	hostileText = `</pre><img src=x onerror="top.owned = true">`
)

func (d *desk) keepsOutputInert(t *testing.T) {
	var connections atomic.Int32
	var paths sync.Map
	canary := httptest.NewUnstartedServer(nil)
	aim := strings.NewReplacer("CANARY", "http://"+canary.Listener.Addr().String()).Replace
	canary.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		paths.Store(r.URL.Path, true)
		if r.URL.Path == "/unguarded" {
			fmt.Fprint(w, aim(hostileHTML))
		}
	})
	canary.Config.ConnState = func(net.Conn, http.ConnState) { connections.Add(1) }
	canary.Start()
	defer canary.Close()

	literal := func(text string) []byte { return must(json.Marshal(aim(text))) }
	code := fmt.Sprintf(`# %s
import sys
text = %s
for data in [{"text/html": %s}, {"image/svg+xml": %s}, {"image/png": '"' + text}, {"application/javascript": "top.owned = True"}, {"text/markdown": text, "text/plain": text}]:
    display(type("Shown", (), {"_repr_mimebundle_": lambda *_, **__: data})())
print(text, "\x1b[2J\u202egnp.exe\r\0", "z" + "\u0301" * 300, "w" * 100_000, flush=True)
sys.stderr.buffer.write(b"\xff" + text.encode())
open(text.replace("/", ""), "w").write(text)
raise type(text, (Exception,), {})(text)`, hostileText, literal(hostileText), literal(hostileHTML), literal(hostileSVG))
	u := d.user(t, "hostile")
	id, box := u.sandbox(api.Setup{Labels: map[string]string{"note": hostileText}})
	u.run(box, code, "")

	p := d.signIn(u, "")
	showsEscaped := func(shot string, texts ...string) {
		t.Helper()
		p.sees("main", texts...)
		p.shoot(shot)
		same(t, p.eval("[window.owned, $$('[onerror], [onload], main script, main svg').length, document.documentElement.scrollWidth <= innerWidth]"), ",0,true")
	}
	framed := func() {
		t.Helper()
		p.until("$$('iframe').map(frame => [frame.getAttribute('sandbox'), frame.contentDocument === null])", ",true")
		p.inFrame("[origin, $('#shown').innerText, getComputedStyle($('#shown')).color, getComputedStyle($('.cell')).color]", "null,shown,rgb(1, 2, 3),rgb(4, 5, 6)")
		p.inFrame("[document.readyState, $$('script, link, iframe, object, svg, math, form, input, [href], [src], [onerror]').length]", "complete,0")
		p.until("$('canvas').width", "180")
	}
	showsEscaped("hostile-list", "python: # "+hostileText)
	p.visit("#/live")
	showsEscaped("hostile-live", "note: </pre>")
	p.visit("#/sandbox?sandbox=" + id)
	framed()
	showsEscaped("hostile", hostileText+` \x1b[2J\u202egnp.exe\r\x00`, "\ufffd"+hostileText, "+"+hostileText, "/workspace/<pre><img", "Show more")
	p.visit("#/try")
	p.until("document.activeElement.id", "code")
	p.write(code)
	p.press("Ctrl+Enter")
	framed()
	showsEscaped("hostile-try", hostileText+` \x1b[2J\u202egnp.exe\r\x00`)

	// The policy holds even for a script of the page's own.
	for _, attempt := range []string{
		`document.body.innerHTML = "<b>"`, `trustedTypes.createPolicy("framed", {})`, `trustedTypes.createPolicy("other", {})`,
		`fetch("CANARY/fetch", {mode: "no-cors"})`, `import("CANARY/module.js")`,
		`new Promise((onload, onerror) => Object.assign(new Image(), {onload, onerror, src: "CANARY/image"}))`,
	} {
		same(t, p.eval("(async () => await ("+aim(attempt)+"))().then(() => 'done', () => 'refused')"), "refused")
	}
	same(t, connections.Load(), 0)

	// With no guard, the same markup gets out by each of these ways.
	d.open(t, canary.URL+"/unguarded").until("window.owned", "true")
	for _, path := range []string{"/import", "/css", "/script", "/handler", "/img", "/link", "/frame", "/object", "/svg", "/poster"} {
		eventually(t, "an unguarded page to ask for "+path, func() bool { _, asked := paths.Load(path); return asked })
	}
}
