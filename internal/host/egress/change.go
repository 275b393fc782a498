package egress

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// Exceeding returns the first of rules that allows something which most does not, or "".
// Where a name leads is not known yet, so each connection is judged by most as well.
func Exceeding(rules, most []string) (string, error) {
	outer, err := parsePolicy(most, nil)
	if err != nil {
		return "", err
	}
	return outer.exceededBy(rules)
}

func (p policy) exceededBy(rules []string) (string, error) {
	for _, entry := range rules {
		inner, err := parsePolicy([]string{entry}, nil)
		if err != nil {
			return "", err
		}
		for _, r := range inner.rules {
			if !slices.ContainsFunc(p.rules, func(outer rule) bool { return outer.includes(r) }) {
				return entry, nil
			}
		}
	}
	return "", nil
}

// includes reports whether r allows all that inner does.
func (r rule) includes(inner rule) bool {
	switch {
	case r.port != 0 && r.port != inner.port:
		return false
	case inner.public:
		return r.public
	case inner.name != "":
		return r.covers(host{name: inner.name})
	case inner.suffix != "":
		return r.public || r.suffix != "" && strings.HasSuffix(inner.suffix, r.suffix)
	}
	// A rule that lies within a guarded range opens it, which a wider one does not.
	least := 0
	if i := slices.IndexFunc(guardedRanges(), func(g guarded) bool { return holds(g.prefix, inner.prefix) }); i >= 0 {
		least = guardedRanges()[i].prefix.Bits()
	}
	return r.public && least == 0 || holds(r.prefix, inner.prefix) && r.prefix.Bits() >= least
}

func holds(outer, inner netip.Prefix) bool {
	return outer.Contains(inner.Addr()) && outer.Bits() <= inner.Bits()
}

// narrowed returns the policy of rules, which must lie within p. It keeps p's pins and exceptions.
func (p policy) narrowed(rules []string) (*policy, error) {
	if beyond, err := p.exceededBy(rules); err != nil {
		return nil, err
	} else if beyond != "" {
		return nil, errdefs.Invalidf("{Network.AllowHosts} has %.100q, which is more than this sandbox may reach; keep within %v", beyond, Shorten(p.written))
	}
	rules = slices.Clone(rules)
	for _, entry := range p.written {
		if IsException(entry) && !slices.Contains(rules, entry) {
			rules = append(rules, entry)
		}
	}
	inner, err := parsePolicy(rules, nil)
	inner.pins = p.pins
	return &inner, err
}

// SetRules replaces the rules with others within Config.Most, and cuts each connection that they do not allow.
// It first gives announce what Effective will return, and changes nothing if that fails. Calls must not overlap.
func (g *Gateway) SetRules(rules []string, announce func(Effective) error) error {
	next, err := g.most.narrowed(rules)
	if err != nil {
		return err
	}
	if err := announce(g.effective(next)); err != nil {
		return err
	}
	var cut []*outbound
	g.opening.Lock()
	g.policy.Store(next)
	for o := range g.open {
		if !g.stillAllows(next, o.route) {
			o.revoked.Store(true)
			cut = append(cut, o)
		}
	}
	g.opening.Unlock()
	for _, o := range cut {
		o.revoke()
	}
	return nil
}

// track lists o for SetRules, unless the rules have changed against it while it was dialled.
func (g *Gateway) track(o *outbound) bool {
	g.opening.Lock()
	defer g.opening.Unlock()
	if !g.stillAllows(g.policy.Load(), o.route) {
		return false
	}
	g.open[o] = true
	return true
}

func (g *Gateway) forget(o *outbound) {
	g.opening.Lock()
	defer g.opening.Unlock()
	delete(g.open, o)
}

func (g *Gateway) stillAllows(p *policy, way route) bool {
	if !way.addr.IsValid() {
		return p.allows(way.target) && g.proxyMayPick(p, way.target)
	}
	return p.allows(way.target) && g.refusal(p, way) == ""
}
