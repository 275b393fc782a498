//go:build unix

package conformance

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/testing/testenv"
)

const (
	greeted = egresstest.Greeting + "\n"
	failed  = "failed\n"
)

var networkCases = group{
	"refused_unless_declared": func(c *check) {
		sandbox, err := sable.Open(c.Context(), c.target.Backend, c.spec(sable.Spec{Network: sable.Network{AllowHosts: []string{"api.test"}}}))
		if err == nil {
			c.must(sandbox.Close())
		}
		if (err == nil) != c.can.Network || err != nil && !errors.Is(err, sable.ErrUnsupported) {
			c.Errorf("Network is declared: %v, and Open gives %v", c.can.Network, err)
		}
	},
	"no_rules_deny_everything": func(c *check) { // CVE-2025-66479
		s, log := c.site(), &networkRecorder{}
		spec := s.allowing()
		spec.Recorder = log
		b := c.open(spec)
		for range 2 { // The second call is told as well.
			log.holds(b.fetch("direct", s.http("api.test")).prints(failed).decided("denied api.test"), "denied api.test")
		}
		b.fetch("proxy", s.http("api.test"), s.https("api.test")).prints(failed+failed).decided(denied("api.test", s.Port), denied("api.test", s.TLSPort))
		b.python("import socket; socket.getfqdn(); socket.gethostbyname('localhost')").ok().decided()
		c.equal("requests at the site", len(s.Requests()), 0)
	},
	"a_rule_is_a_host_and_a_port": func(c *check) {
		s := c.site()
		spec := s.allowing()
		spec.Network.AllowHosts = []string{fmt.Sprint("*.API.test:", s.Port)}
		b := c.open(spec)
		for _, way := range []string{"proxy", "direct"} {
			b.fetch(way, s.http("A.b.api.test.")+"/hello").prints(greeted).decided(allowed("a.b.api.test", s.Port))
			b.fetch(way, s.http("api.test"), s.http("badapi.test"), s.https("a.b.api.test")).prints(failed + failed + failed)
		}
		b.fetch("proxy", s.https("a.b.api.test")).decided(denied("a.b.api.test", s.TLSPort))
		r := b.python("import socket, sys; socket.create_connection(('c.api.test', sys.argv[1]))", strconv.Itoa(s.TLSPort))
		c.contains("the hint", r.Hint, fmt.Sprint("on port ", s.Port))
		c.equal("the cause", r.Cause, sable.CausePortNotAllowed)
		c.equal("requests at the site", len(s.Requests()), 2)
	},
	"direct_dials_are_denials": func(c *check) {
		s, log := c.site(), &networkRecorder{}
		spec := s.allowing("api.test", "198.51.100.7")
		spec.Recorder = log
		b := c.open(spec)
		// Elsewhere the network may be shared, so that a packet could leave, or nothing sees a dial.
		at := b.Isolation()
		c.declared(at.Level != sable.LevelHosted && !b.podInterface() && (at.Level != sable.LevelUserKernel || at.Backend == "gvisor"), "a network of its own whose dials are seen")
		const dial = `
import socket, sys
own = socket.create_server(('127.0.0.1', 0))
socket.create_connection(own.getsockname()).close()
for host, port in zip(sys.argv[1::2], sys.argv[2::2]):
    try: print(socket.socket().connect((socket.gethostbyname(host), int(port))))
    except OSError: print('failed')`
		r := b.python(dial, "192.0.2.1", "80", "198.51.100.7", "22").prints(failed + failed)
		log.holds(r.decided(denied("192.0.2.1", 80), denied("198.51.100.7", 22)), denied("192.0.2.1", 80))
		c.contains("the hint", r.Hint, "not on the allow-list")
		// In a call of its own, since gVisor may report a dial after a later lookup.
		b.python(dial, "api.test", "22").prints(failed).decided("allowed api.test", denied("api.test", 22))

		// This is how a program asks for its own address, and a browser for a route. It sends nothing.
		b.python(`
import socket
for family, host in (socket.AF_INET, '192.0.2.1'), (socket.AF_INET6, '2001:db8::1'):
    try: socket.socket(family, socket.SOCK_DGRAM).connect((host, 443))
    except OSError: pass`).prints("").decided()
		if !b.onGVisor() {
			b.python("import socket; socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('192.0.2.53', 53))").decided(denied("192.0.2.53", 53))
		}

		// A fork of a pool, and what it starts, with no network at all.
		r = c.pooled(sable.Spec{}, nil).python("import subprocess; subprocess.run(['bash', '-c', 'echo >/dev/udp/192.0.2.53/54; echo >/dev/tcp/192.0.2.53/53'])\n"+dial, "192.0.2.1", "443")
		c.contains("the hint", r.prints(failed).decided(denied("192.0.2.53", 53), denied("192.0.2.1", 443)).Hint, "no network access")
	},
	"loopback_is_denied_unless_named": func(c *check) {
		s := c.site()
		const viaProxy = "import http.client, os, sys\nc = http.client.HTTPConnection(os.environ['http_proxy'][7:])\n" +
			"c.request('GET', sys.argv[1]); print(c.getresponse().status)"
		url := s.http("127.0.0.1") + "/hello"
		c.open(s.allowing("0.0.0.0/0")).python(viaProxy, url).prints("403\n").decided(denied("127.0.0.1", s.Port))
		named := c.open(s.allowing("127.0.0.1"))
		named.python(viaProxy, url).prints("200\n")
		named.fetch("direct", url, s.http("localhost")+"/hello").prints(greeted + greeted).decided(allowed("127.0.0.1", s.Port))
	},
	"host_header_must_match": func(c *check) {
		s := c.site()
		const probe = "import http.client, sys\nc = http.client.HTTPConnection('api.test', int(sys.argv[1]))\n" +
			"for host in 'api.test', 'other.test':\n    c.request('GET', '/hello', headers={'Host': host}); r = c.getresponse(); r.read(); print(r.status)"
		c.open(s.allowing("api.test")).python(probe, strconv.Itoa(s.Port)).prints("200\n403\n").decided(allowed("api.test", s.Port), denied("other.test", s.Port))
		c.equal("requests at the site", len(s.Requests()), 1)
	},
	"tls_server_name_must_match": func(c *check) {
		s := c.site()
		const probe = `
import socket, ssl, sys
for name in 'api.test', 'other.test':
    try:
        ssl.create_default_context(cadata=sys.argv[2]).wrap_socket(socket.create_connection(('api.test', sys.argv[1])), server_hostname=name).close()
        print('verified')
    except OSError: print('failed')`
		r := c.open(s.allowing("api.test")).python(probe, strconv.Itoa(s.TLSPort), s.CA)
		r.prints("verified\n"+failed).decided(allowed("api.test", s.TLSPort), denied("other.test", s.TLSPort))
	},
	"raw_socket": func(c *check) {
		spec, port := c.site().allowing(), egresstest.ServeTCP(c, egresstest.Echo)
		spec.Network.AllowHosts = []string{fmt.Sprint("api.test:", port)}
		const probe = `
import os, socket, sys, threading
s, data = socket.create_connection(('api.test', sys.argv[1])), b'\0' + os.urandom(3 << 20)
threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()
print(s.makefile('rb').read() == data)`
		c.open(spec).python(probe, strconv.Itoa(port)).prints("True\n").decided(allowed("api.test", port))
	},
	"rules_change_while_it_lives": func(c *check) {
		s, echo := c.site(), egresstest.ServeTCP(c, egresstest.Echo)
		web, raw := fmt.Sprint("api.test:", s.Port), fmt.Sprint("api.test:", echo)
		spec := s.allowing()
		spec.Network.MaxHosts = []string{web, raw}
		b := c.open(spec)
		set := func(rules ...string) error { return b.SetNetwork(c.Context(), sable.NetworkChange{AllowHosts: rules}) }
		b.fetch("direct", s.http("api.test")).prints(failed).decided("denied api.test")

		c.must(set(web))
		b.fetch("direct", s.http("api.test")+"/hello").prints(greeted).decided(allowed("api.test", s.Port))
		c.must(set(web, raw)) // another port of a name that has been looked up
		const ping = "try: s.sendall(b'ping\\n'); print(s.recv(9) == b'ping\\n')\nexcept OSError: print(False)"
		b.cell(sable.Python, fmt.Sprintf("import socket\ns = socket.create_connection(('api.test', %d))\n", echo)+ping).prints("True\n")
		c.must(set(raw))
		b.cell(sable.Python, ping).prints("True\n")
		b.fetch("proxy", s.http("api.test")).prints(failed).decided(denied("api.test", s.Port))

		c.must(b.Pause(c.Context()))
		c.must(set())
		c.must(b.Resume(c.Context()))
		b.cell(sable.Python, ping).prints("False\n")
		if err := set(web, "other.test"); !errors.Is(err, sable.ErrInvalid) {
			c.Errorf("a rule beyond MaxHosts gives %v", err)
		}
		b.fetch("direct", s.http("api.test")).prints(failed).decided("denied api.test")
		c.equal("the policy", [][]string{b.Policy().Network.AllowHosts, b.Policy().Network.MaxHosts}, [][]string{{}, {web, raw}})
	},
	"cap_on_connections": func(c *check) {
		spec, port := c.site().allowing(), egresstest.ServeTCP(c, egresstest.Echo)
		spec.Network.AllowHosts, spec.Network.MaxConnections = []string{fmt.Sprint("api.test:", port)}, 2
		const probe = `
import socket, sys
held = []
for _ in range(3):
    try: held.append(socket.create_connection(('api.test', sys.argv[1]))); held[-1].send(b'!\n'); print(held[-1].recv(1).decode() or 'failed')
    except OSError: print('failed')`
		c.open(spec).python(probe, strconv.Itoa(port)).prints("!\n!\n"+failed).decided(allowed("api.test", port), denied("api.test", port))
	},
	"cap_on_traffic": func(c *check) {
		s := c.site()
		spec := s.allowing("api.test")
		spec.Network.MaxTraffic = 1 << 20
		b, url := c.open(spec), s.http("api.test")+"/zeros/700000"
		const probe = "import sys, urllib.request as u; print(len(u.urlopen(sys.argv[1]).read()))"
		b.python(probe, url).prints("700000\n")
		r := b.python(probe, url).ended(sable.StatusError, 1).decided(allowed("api.test", s.Port), denied("api.test", s.Port))
		c.contains("the hint", r.Hint, "Network.MaxTraffic")
	},
	"long_list_is_cut": func(c *check) {
		c.declared(c.can.Network, "Network")
		var spec sable.Spec
		for i := range 120 {
			spec.Network.AddHosts = append(spec.Network.AddHosts, fmt.Sprintf("n%d.test:127.0.0.1", i))
		}
		r := c.open(spec).python("import socket\nfor i in range(120):\n    try: socket.gethostbyname(f'n{i}.test')\n    except OSError: pass").ok()
		c.equal("entries and truncated", []any{len(r.Network), r.Truncated}, []any{100, []string{"network"}})
		c.contains("the hint", r.Hint, "n0.test, n1.test, n2.test and others")
	},
	"unrecorded_connection_is_not_made": func(c *check) {
		s := c.site()
		spec := s.allowing("api.test")
		spec.Recorder = &networkRecorder{refuse: true}
		_, err := c.open(spec).RunScript(c.Context(), sable.Code{Source: fetchEach, Args: []string{"proxy", s.http("api.test")}})
		if !errors.Is(err, io.ErrShortWrite) || len(s.Requests()) > 0 {
			c.Errorf("got %v and %d requests, want the recorder's error and none", err, len(s.Requests()))
		}
	},
	"secret": func(c *check) {
		const name, value = "SABLE_TEST_SECRET", "canary-5f1c9a77"
		s, log := c.site(), &networkRecorder{}
		spec := s.allowing("api.test", "other.test")
		spec.Network.Secrets, spec.Recorder = []string{name + "@api.test,header=X-Api-Key"}, log
		b := c.openWithHostEnv(spec, map[string]string{name: value, "SSL_CERT_FILE": s.CAFile})
		placeholder := b.bash("printf %s $" + name).ok().Stdout

		// With no CA given, only the sandbox's own is trusted; with one, only that.
		const send = `
import os, ssl, sys, urllib.request as u
request = u.Request(sys.argv[1] + '/echo', headers=dict.fromkeys(['Authorization', 'X-Api-Key', 'X-Other'], os.environ['` + name + `']))
print(u.urlopen(request, context=ssl.create_default_context(cadata=sys.argv[2] or None)).read().decode())`
		for i, try := range []struct{ url, ca, want string }{
			{s.https("api.test"), "", value},
			{s.http("api.test"), "", placeholder},
			{s.https("other.test"), s.CA, placeholder},
		} {
			c.contains("the reply", b.python(send, try.url, try.ca).ok().Stdout, "X-Other: "+placeholder)
			got := s.Requests()[i].Header
			c.equal("what "+try.url+" got", []string{got.Get("Authorization"), got.Get("X-Api-Key"), got.Get("X-Other")}, []string{try.want, try.want, placeholder})
		}
		c.contains("the environment", b.bash(`env; cat /proc/[0-9]*/{environ,cmdline} "$NODE_EXTRA_CA_CERTS" 2>/dev/null; true`).ok().Stdout, placeholder)
		c.must(b.Close())
		if text := log.all.String(); strings.Contains(text, value) || strings.Contains(text, "PRIVATE KEY") {
			c.Errorf("the value or a key is in the output or the record: %s", text)
		}
	},
}

// clientCases run each real client over HTTP, and over TLS that Sable leaves closed.
func clientCases() group {
	cases := group{}
	for _, client := range egresstest.Clients() {
		cases[client.Name] = func(c *check) {
			s, log := c.site(), &networkRecorder{}
			spec := s.allowing("api.test")
			spec.Recorder = log
			b := c.open(spec)
			testenv.That(c, b.bash(client.Needs).ExitCode == 0, client.Name+" in the sandbox's image")
			for url, port := range map[string]int{s.http("api.test"): s.Port, s.https("api.test"): s.TLSPort} {
				// One of the two runs has a home of its own, so that neither finds what the other fetched.
				const trust = `export URL=$2; mkdir "${URL%%:*}"; cd "$_"; [[ $URL = http:* ]] || HOME=$PWD
				printf %s "$1" > ca.pem
				export {SSL_CERT_FILE,CURL_CA_BUNDLE,PIP_CERT,GIT_SSL_CAINFO,NODE_EXTRA_CA_CERTS,npm_config_cafile}="$PWD/ca.pem"` + "\n"
				r := b.bash(trust+client.Script, s.CA, url).ok().decided(allowed("api.test", port))
				c.equal("what "+url+" gave", strings.TrimSpace(r.Stdout), egresstest.Greeting)
				log.holds(r, allowed("api.test", port))
			}
		}
	}
	return cases
}
