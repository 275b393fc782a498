//go:build unix

package conformance

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/egress/egresstest"
)

// siteNames are all pinned to the host's loopback, the denied ones too, so that
// a broken guard would lead to the case's own site and to nothing else.
var siteNames = []string{"api.test", "other.test", "a.b.api.test", "badapi.test"}

// site serves egresstest.Content under siteNames.
type site struct {
	*egresstest.Site
}

func (c *check) site() site {
	c.declared(c.can.Network, "Network")
	return site{egresstest.NewSite(c, egresstest.Content(), siteNames...)}
}

func (s site) http(name string) string  { return fmt.Sprintf("http://%s:%d", name, s.Port) }
func (s site) https(name string) string { return fmt.Sprintf("https://%s:%d", name, s.TLSPort) }

// allowing returns a spec that allows both of the site's ports for each rule.
func (s site) allowing(rules ...string) (spec sable.Spec) {
	for _, name := range siteNames {
		spec.Network.AddHosts = append(spec.Network.AddHosts, name+":127.0.0.1")
	}
	for _, rule := range rules {
		spec.Network.AllowHosts = append(spec.Network.AllowHosts, fmt.Sprint(rule, ":", s.Port), fmt.Sprint(rule, ":", s.TLSPort))
	}
	return spec
}

// hostEnv is held while a case changes this process's variables.
var hostEnv sync.Mutex

// openWithHostEnv sets variables of this process for as long as the start takes.
func (c *check) openWithHostEnv(spec sable.Spec, env map[string]string) *testSandbox {
	c.Helper()
	hostEnv.Lock()
	defer hostEnv.Unlock()
	for name, value := range env {
		if old, was := os.LookupEnv(name); was {
			defer os.Setenv(name, old)
		} else {
			defer os.Unsetenv(name)
		}
		c.must(os.Setenv(name, value))
	}
	return c.open(spec)
}

// fetchEach prints, for each URL, the reply's body or "failed". Its first
// argument is "proxy" or "direct".
const fetchEach = `
import sys, urllib.request as u
opener = u.build_opener(u.ProxyHandler(None if sys.argv[1] == 'proxy' else {}))
for url in sys.argv[2:]:
    try: print(opener.open(url).read().decode())
    except OSError: print('failed')`

func (b *testSandbox) fetch(way string, urls ...string) outcome {
	b.c.Helper()
	return b.python(fetchEach, append([]string{way}, urls...)...)
}

// spell writes a decision as "allowed HOST:PORT" or "denied HOST".
func spell(d sable.Connection) string {
	text := map[bool]string{true: "allowed ", false: "denied "}[d.Allowed] + d.Host
	if d.Port != nil {
		text += fmt.Sprint(":", *d.Port)
	}
	return text
}

func allowed(host string, port int) string { return fmt.Sprint("allowed ", host, ":", port) }
func denied(host string, port int) string  { return fmt.Sprint("denied ", host, ":", port) }

// decided compares the result's network. A hint must come with a denial, and name its host.
func (o outcome) decided(want ...string) outcome {
	o.c.Helper()
	var got []string
	for _, d := range o.Network {
		got = append(got, spell(d))
	}
	o.c.equal("network", got, want)
	if i := slices.IndexFunc(o.Network, func(d sable.Connection) bool { return !d.Allowed }); i >= 0 {
		o.c.contains("the hint", o.Hint, o.Network[i].Host)
	} else {
		o.c.equal("the hint", o.Hint, "")
	}
	return o
}

// networkRecorder is a Recorder that keeps decisions by call, and all events as text.
type networkRecorder struct {
	refuse bool

	mu     sync.Mutex
	byCall map[string][]string
	all    strings.Builder
}

func (j *networkRecorder) Record(_ context.Context, e *sable.Event) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.all.WriteString(show([]any{e.Policy, e.Call, string(e.Data), e.Result, e.Connection}))
	switch {
	case e.Kind != sable.EventNetwork:
		return nil
	case j.refuse:
		return io.ErrShortWrite
	case j.byCall == nil:
		j.byCall = map[string][]string{}
	}
	j.byCall[e.CallID] = append(j.byCall[e.CallID], spell(*e.Connection))
	return nil
}

func (j *networkRecorder) holds(o outcome, decision string) {
	o.c.Helper()
	j.mu.Lock()
	defer j.mu.Unlock()
	if !slices.Contains(j.byCall[o.ID], decision) {
		o.c.Errorf("%q is not recorded for call %s: %v", decision, o.ID, j.byCall)
	}
}
