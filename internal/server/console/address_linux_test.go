package console

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable/internal/api"
)

const firstAndLast = "[$$('tbody a').length, $('tbody a').innerText, $$('tbody a').at(-1).innerText]"

func (d *desk) keepsTheViewInTheAddress(t *testing.T) {
	dated := calls("dated", "old", 3)
	for i, at := range []string{"2020-02-01T23:59:59Z", "2020-02-02T10:30:45Z", "2020-02-03T00:00:00Z"} {
		dated[2*i].Time, dated[2*i+1].Time = must(time.Parse(time.RFC3339, at)), must(time.Parse(time.RFC3339, at))
	}
	d.record(t, dated...)
	d.record(t, append(calls("paged", "many", 160), calls("rival", "noise", 60)...)...)
	p := d.signIn(d.user(t, "admin"), "")
	p.until(firstAndLast, "50,step 059,step 010")

	// Older is clicked before the rows of the new filter have come.
	p.eval(`(window.real = fetch, window.held = new Promise(go => window.release = go), window.fetch = (...all) => held.then(() => real(...all)))`)
	p.reach("[name=tenant]")
	p.press("p")
	p.click("#older", 0)
	p.eval("release()")
	p.until(firstAndLast, "50,step 109,step 060")
	p.click("#older", 0)
	p.until(firstAndLast, "50,step 059,step 010")
	const controls = "[$('[name=tenant]').value, $('.pager p').innerText.slice(0, 6), $('tbody').innerText.includes('noise')]"
	p.until(controls, "paged,Page 3,false")
	third := p.eval("location.href")
	p.reload()
	p.until(controls, "paged,Page 3,false")

	// Ctrl-click leaves this tab as it is, and the new one needs no key.
	other := p.opens(func() { p.click("tbody a", ctrl) })
	other.until("document.activeElement.ariaLabel", "Call many-059")
	same(t, p.eval("location.href"), third)
	other.must("Page.navigate", object{"url": third}, nil)
	other.until(controls, "paged,Page 3,false")

	p.must("Page.bringToFront", nil, nil)
	p.eval("scrollTo(0, 600)")
	p.eval("$$('tbody a')[20].click()")
	p.until("document.activeElement.ariaLabel", "Call many-039")
	p.eval("history.back()")
	p.until("[scrollY, "+controls+"]", "600,paged,Page 3,false")
	p.click("nav a", 0)
	p.until(controls, ",Page 1,true")
	for _, want := range []string{"paged,Page 3,false", "paged,Page 2,false", "paged,Page 1,false", ",Page 1,true"} {
		p.eval("history.back()")
		p.until(controls, want)
	}

	for period, want := range map[string]string{
		"until=2020-02-02":                              "2,step 001,step 000",
		"since=2020-02-02&until=2020-02-02":             "1,step 001,step 001",
		"since=2020-02-02T10:30&until=2020-02-02T10:30": "1,step 001,step 001",
		"since=2020-02-02T10:31":                        "1,step 002,step 002",
	} {
		p.visit("#/chain")
		p.sees("h1", "chain")
		p.visit("#/activity?tenant=dated&" + period)
		p.until(firstAndLast, want)
	}
	p.visit("#/activity?tenant=dated&hours=between")
	p.until(firstAndLast, "3,step 002,step 000")
	p.reach("[name=until]")
	p.press("0", "2")
	p.eval("document.activeElement.blur()")
	p.sees("[role=alert]", "date of To is not complete")
	p.eval("$('[name=until]').focus()")
	p.press("0", "2", "0", "2", "2", "0", "2", "0")
	p.until("[location.hash, "+firstAndLast+"]", "#/activity?tenant=dated&hours=between&until=2020-02-02,2,step 001,step 000")
	p.shootWidths("between")

	for hash, why := range map[string]string{
		"#/activity?since=yesterday": "which is no date", "#/activity?hours=x": "no number of hours", "#/activity?tenant=nobody": "Nothing matches",
		"#/changes": "A server shows no host folders", "#/nowhere": "no view at this address", "#/try?run=none": "no longer has that run",
	} {
		p.visit(hash)
		p.sees("main", why)
	}
	p.visit("#/activity?tenant=nobody&hours=5")
	p.until("$$('select').map(s => s.selectedOptions[0].text)", "Calls,Any status,nobody,Last 5 hours")

	p.click("#sign-out", 0)
	other.sees("main", "signed out in another tab")
	same(t, other.eval("sessionStorage.length"), "0")
}

// behindAProxy has TLS on both sides of a reverse proxy that serves the console beneath a path. The server records nothing.
func (d *desk) behindAProxy(t *testing.T) {
	front := httptest.NewUnstartedServer(nil)
	routes := http.NewServeMux()
	front.Config.Handler, front.EnableHTTP2 = routes, true
	front.Config.ErrorLog = log.New(io.Discard, "", 0) // Chromium tries once before it accepts the certificate
	front.StartTLS()
	defer front.Close()
	dir, pair := t.TempDir(), front.TLS.Certificates[0]
	write := func(kind string, der []byte) string {
		check(t, os.WriteFile(filepath.Join(dir, kind), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return filepath.Join(dir, kind)
	}
	s := serve(t, "templates: {default: {limits: {timeout: 10m}}}", "--no-audit", "--tls-cert", write("CERTIFICATE", pair.Certificate[0]), "--tls-key", write("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))))
	roots := x509.NewCertPool()
	roots.AddCert(front.Certificate())
	for prefix, passHost := range map[string]bool{"/sable": true, "/other": true, "/careless": false} {
		routes.Handle(prefix+"/", http.StripPrefix(prefix, &httputil.ReverseProxy{
			Transport:    &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true},
			ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
			Rewrite: func(r *httputil.ProxyRequest) {
				r.SetURL(must(url.Parse(s.url)))
				if passHost {
					r.Out.Host = r.In.Host
				}
			},
		}))
	}
	key := s.user(t, "acme").key

	p := d.open(t, "about:blank")
	p.must("Security.setIgnoreCertificateErrors", object{"ignore": true}, nil)
	for _, base := range []string{s.url, front.URL + "/sable"} {
		p.must("Page.navigate", object{"url": base + "/"}, nil)
		p.until("[location.href, document.activeElement.id]", base+"/,key")
		p.write(key)
		p.press("Enter")
		p.sees("main", "--no-audit", "nothing that it runs is recorded")
		p.click("nav a[href='#/try']", 0)
		p.until("document.activeElement.id", "code")
		p.write("import time; print('begun', flush=True); time.sleep(600)")
		p.press("Ctrl+Enter")
		p.sees("form.panel", "Running")
		p.click("nav a[href='#/live']", 0)
		p.sees("main", "1 sandbox", "no timelines")
		same(t, p.eval("$$('tbody a').length"), "0")
		p.visit("#/sandbox?sandbox=" + p.eval("$('tbody code').innerText"))
		p.sees("main", "have no timeline", "live")
		p.click(".title .danger", 0)
		p.click("dialog .danger", 0)
		p.until("$('.title .danger')", "null")
		p.visit("#/try")
		p.sees(".card", "killed", "No timeline", "destroyed")
	}
	p.shoot("no-audit")
	for _, asked := range p.requests {
		if strings.Contains(asked, key) || strings.HasPrefix(asked, front.URL) && !strings.HasPrefix(asked, front.URL+"/sable/") {
			t.Errorf("the page asked for %s", asked)
		}
	}
	// The console beneath another path may be another server's, so it gets the key neither from this tab nor from an open one.
	second := d.open(t, "about:blank")
	second.must("Security.setIgnoreCertificateErrors", object{"ignore": true}, nil)
	second.must("Page.navigate", object{"url": front.URL + "/sable/"}, nil)
	second.sees("#bar", "Sign out")
	p.must("Page.navigate", object{"url": front.URL + "/other/"}, nil)
	p.until("[location.pathname, document.activeElement.id]", "/other/,key")
	p.must("Page.navigate", object{"url": front.URL + "/careless/"}, nil)
	p.sees("main", "must pass on Host")
}

func (d *desk) fitsAPhone(t *testing.T) {
	u := d.user(t, "admin")
	id, box := d.user(t, "a-tenant-with-a-long-name").sandbox(api.Setup{Labels: map[string]string{"job": strings.Repeat("nightly ", 12)}})
	defer func() { check(t, box.Destroy(t.Context())) }()
	u.run(box, "print('"+strings.Repeat("wide", 60)+"'); 1 / 0", "")
	p := d.signIn(u, "")
	for hash, texts := range map[string][]string{
		"#/activity": {"error", id}, "#/live": {id, "Kill", "MiB of 512 MiB"}, "#/try": {"Run"}, "#/chain": {"Covers"}, "#/sandbox?sandbox=" + id: {"Kill", "Memory", "ZeroDivisionError"},
	} {
		p.visit(hash)
		p.sees("main", texts...)
		name, _, _ := strings.Cut(hash[2:], "?")
		p.shootWidths("fit-" + name)
	}
}
