package egress

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// Decision is the verdict on a lookup or a connection. A connection that was
// allowed gets a second, denying decision if it then breaks a rule. Host and
// Reason are safe to show.
type Decision struct {
	Host    string
	Port    int // 0 when only a name was looked up
	Allowed bool
	Reason  string
	Remedy  errdefs.Text // for a denial: what a model should do next
}

const (
	askForAddress = "do not retry, and work without it or ask the operator to name that address in {Network.AddHosts} or {Network.AllowHosts}"
	changeRequest = "do not retry it unchanged"
)

// askFor names the preset that has a denied host, since its client will need the others too.
func askFor(t target) errdefs.Text {
	const ask = "do not retry, and work without it or ask the operator for {Network.AllowHosts}"
	if preset := presetOf(t.host); preset != "" && (t.port == 0 || t.port == 80 || t.port == 443) {
		return ask + " " + preset
	}
	return ask
}

// denial is the error for a refusal that has been recorded, or could not be.
type denial struct{ Decision }

func (d *denial) Error() string {
	if d.Port == 0 {
		return fmt.Sprintf("%s is denied: %s", d.Host, d.Reason)
	}
	return fmt.Sprintf("%s, port %d, is denied: %s", d.Host, d.Port, d.Reason)
}

// decide records d, and returns nil only if d allows and is on record.
func (g *Gateway) decide(d Decision) error {
	_ = g.decisions.Wait(g.ctx) // a closed gateway records without waiting
	g.recording.RLock()
	defer g.recording.RUnlock()
	if g.cfg.Record == nil || g.cfg.Record(d) != nil {
		d.Allowed, d.Reason = false, "the decision could not be recorded"
	}
	if !d.Allowed {
		return &denial{d}
	}
	return nil
}

func (g *Gateway) allow(t target, reason string) error {
	return g.decide(Decision{Host: t.host.String(), Port: int(t.port), Allowed: true, Reason: reason})
}

func (g *Gateway) deny(t target, reason string) error { return g.denyWith(t, reason, changeRequest) }

func (g *Gateway) denyWith(t target, reason string, remedy errdefs.Text) error {
	return g.decide(Decision{Host: t.host.String(), Port: int(t.port), Reason: termsafe.Line(reason, 400), Remedy: remedy})
}

func (g *Gateway) denyMalformed(raw string, port uint16, cause error) error {
	return g.decide(Decision{
		Host: termsafe.Line(raw, 255), Port: int(port), Reason: "it is not a valid host: " + cause.Error(), Remedy: "correct the name",
	})
}

// judgeDial is told that a socket in the sandbox dials t, where nothing listens for it. It reports whether
// the relay should, and otherwise records why the dial fails. The connection is judged when it comes.
func (g *Gateway) judgeDial(op egressmsg.Op, t target) bool {
	const dnsPort = 53
	p := g.policy.Load()
	reason, remedy := p.whyNot(t.host), askFor(t)
	if p.allows(t) {
		var refused string
		if t.name == "" {
			refused = g.refusal(p, route{target: t, addr: t.addr})
		}
		switch {
		case refused != "":
			reason, remedy = refused, askForAddress
		case op == egressmsg.OpDialling:
			return true
		case op == egressmsg.OpDatagram:
			reason, remedy = "only TCP is carried", "use TCP, or work without it"
		case t.name != "":
			reason = "on this back end a socket can dial a name only on " + listPorts(p.ports(t.host))
			remedy = "go through the proxy in $HTTP_PROXY, or ask the operator to add {Network.AllowHosts} HOST:PORT"
		default:
			reason = "on this back end a socket cannot dial an allowed address itself"
			remedy = "go through the proxy in $HTTP_PROXY, or ask the operator to give the address a name with {Network.AddHosts} and allow that"
		}
	}
	if t.port == dnsPort && (op == egressmsg.OpDatagram || !p.allows(t)) {
		remedy = "leave lookups to the system's resolver, which knows the hosts that the operator allows with {Network.AllowHosts}"
	}
	_ = g.denyWith(t, reason, remedy)
	return false
}

// lookup returns the ports on which h is allowed. It asks no resolver: a name
// is resolved when it is dialled.
func (g *Gateway) lookup(h host) []uint16 {
	p, t := g.policy.Load(), target{host: h}
	ports := p.ports(h)
	if len(ports) == 0 {
		_ = g.denyWith(t, p.whyNot(h), askFor(t))
		return nil
	}
	where := listPorts(ports)
	if p.allows(t) { // only a rule for every port has port 0
		where = "every port"
	}
	if g.allow(t, "allowed on "+where) != nil {
		return nil
	}
	return ports
}

// whyNot explains why h is denied, or is on some port.
func (p policy) whyNot(h host) string {
	switch ports := p.ports(h); {
	case len(p.rules) == 0:
		return "the sandbox has no network access"
	case len(ports) > 0:
		return "the host is allowed only on " + listPorts(ports)
	case slices.ContainsFunc(p.rules, func(r rule) bool { return r.public }):
		return "the name is not a public one, and is not on the allow-list"
	}
	return "the host is not on the allow-list"
}

func listPorts(ports []uint16) string {
	words := make([]string, len(ports))
	for i, port := range ports {
		words[i] = strconv.Itoa(int(port))
	}
	if len(ports) == 1 {
		return "port " + words[0]
	}
	return "ports " + strings.Join(words, ", ")
}
