package egress

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// rule allows one port of a name, of the names beneath a suffix, or of a range.
type rule struct {
	name   string
	suffix string // with its leading dot
	prefix netip.Prefix
	port   uint16
}

func (r rule) covers(h host) bool {
	if h.name == "" {
		return r.prefix.Contains(h.addr)
	}
	return h.name == r.name || r.suffix != "" && strings.HasSuffix(h.name, r.suffix)
}

// policy is the operator's rules and pinned names.
type policy struct {
	rules   []rule
	written []string // the rules as given, with presets spelled out
	pins    map[string][]netip.Addr
}

func parsePolicy(allow, pins []string) (policy, error) {
	p := policy{pins: map[string][]netip.Addr{}}
	for _, entry := range allow {
		specs := []string{entry}
		if strings.HasPrefix(entry, "@") {
			specs = presets()[entry]
			if specs == nil {
				return policy{}, errdefs.Invalidf("allowed host %q is not a preset; use one of %s",
					entry, strings.Join(slices.Sorted(maps.Keys(presets())), ", "))
			}
		}
		p.written = append(p.written, specs...)
		for _, spec := range specs {
			r, err := parseRule(spec)
			if err != nil {
				return policy{}, errdefs.Invalidf("allowed host %q: %w; write it like pypi.org, *.example.com, "+
					"db.example.com:5432, 10.0.0.0/24 or [2001:db8::1]:443", entry, err)
			}
			if r.name == "localhost" || strings.HasSuffix(r.name+r.suffix, ".localhost") {
				return policy{}, errdefs.Invalidf("allowed host %q is the sandbox itself, which needs no rule; "+
					"to reach a port of this machine, allow 127.0.0.1:PORT", entry)
			}
			if r.port == 0 {
				r.port = 80
				p.rules = append(p.rules, r)
				r.port = 443
			}
			p.rules = append(p.rules, r)
		}
	}
	for _, entry := range pins {
		name, addr, err := parsePin(entry)
		if err != nil {
			return policy{}, errdefs.Invalidf("added host %q: %w; write it like db.internal:10.0.0.5", entry, err)
		}
		p.pins[name] = append(p.pins[name], addr)
	}
	return p, nil
}

// parseRule leaves the port 0 when s has none.
func parseRule(s string) (rule, error) {
	if strings.Contains(s, "://") {
		return rule{}, errors.New("a rule is a host, not a URL")
	}
	s, port, err := cutPort(s)
	if err != nil {
		return rule{}, err
	}
	if strings.Contains(s, "/") {
		prefix, err := netip.ParsePrefix(s)
		switch {
		case err != nil:
			return rule{}, errors.New("a rule has no path, and this is not a CIDR range")
		case prefix.Addr().Is4In6():
			return rule{}, errors.New("an IPv4 range is written in IPv4 form")
		case prefix != prefix.Masked():
			return rule{}, errors.New("the range starts at " + prefix.Masked().String())
		}
		return rule{prefix: prefix, port: port}, nil
	}
	s, wild := strings.CutPrefix(s, "*.")
	if strings.Contains(s, "*") {
		return rule{}, errors.New("a wildcard is a leading *. before a name")
	}
	h, err := parseHost(s)
	switch {
	case err != nil:
		return rule{}, err
	case wild && h.name == "":
		return rule{}, errors.New("an address cannot have a wildcard")
	case wild:
		return rule{suffix: "." + h.name, port: port}, nil
	case h.name != "":
		return rule{name: h.name, port: port}, nil
	}
	return rule{prefix: netip.PrefixFrom(h.addr, h.addr.BitLen()), port: port}, nil
}

func parsePin(s string) (string, netip.Addr, error) {
	left, right, equals := strings.Cut(s, "=") // docker run takes this too
	if !equals {
		left, right, _ = strings.Cut(s, ":")
	}
	name, err := parseHost(left)
	if err != nil {
		return "", netip.Addr{}, err
	}
	to, err := parseTarget(right, 0)
	if err != nil || name.name == "" || to.name != "" || to.port != 0 {
		return "", netip.Addr{}, errors.New("it needs a name, a colon and an address")
	}
	return name.name, to.addr, nil
}

// ports lists in order the ports on which h is allowed.
func (p policy) ports(h host) []uint16 {
	var ports []uint16
	for _, r := range p.rules {
		if r.covers(h) {
			ports = append(ports, r.port)
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

// names reports whether a rule for addr and port has a prefix of at least bits.
func (p policy) names(addr netip.Addr, port uint16, bits int) bool {
	return slices.ContainsFunc(p.rules, func(r rule) bool {
		return r.port == port && r.prefix.Contains(addr) && r.prefix.Bits() >= bits
	})
}
