package egress

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// Internet is the rule for every public name and address. With no port it has them all.
const Internet = "@internet"

// IsException reports whether a rule takes addresses away from the others.
func IsException(rule string) bool { return strings.HasPrefix(rule, "!") }

// rule allows one port of a name, of the names beneath a suffix, of a range, or of all that is public.
type rule struct {
	name   string
	suffix string // with its leading dot
	prefix netip.Prefix
	public bool
	port   uint16 // 0 is every port
}

func (r rule) covers(h host) bool {
	if h.name == "" {
		return r.public || r.prefix.Contains(h.addr)
	}
	// A name with no dot is never public, and would be looked for in the host's own search domains.
	return h.name == r.name || r.suffix != "" && strings.HasSuffix(h.name, r.suffix) || r.public && strings.Contains(h.name, ".")
}

func (r rule) allows(t target) bool { return r.covers(t.host) && (r.port == 0 || r.port == t.port) }

// policy is a list of rules, and the operator's pinned names.
type policy struct {
	rules      []rule
	exceptions []rule   // ranges that are denied whatever the rules say
	written    []string // both as given, with presets spelled out; empty if nothing is allowed
	pins       map[string][]netip.Addr
}

func parsePolicy(allow, pins []string) (policy, error) {
	p := policy{pins: map[string][]netip.Addr{}}
	for _, entry := range allow {
		specs := []string{entry}
		if name, _, _ := strings.Cut(entry, ":"); strings.HasPrefix(entry, "@") && name != Internet {
			specs = presets()[entry]
			if specs == nil {
				return policy{}, errdefs.Invalidf("allowed host %.300q is not a preset; use one of %s, or %s for every public host",
					entry, strings.Join(slices.Sorted(maps.Keys(presets())), ", "), Internet)
			}
		}
		p.written = append(p.written, specs...)
		for _, spec := range specs {
			if err := p.add(spec); err != nil {
				return policy{}, err
			}
		}
	}
	if len(p.rules) == 0 {
		p.written = nil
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

func (p *policy) add(spec string) error {
	r, err := parseRule(strings.TrimPrefix(spec, "!"))
	switch {
	case IsException(spec) && (err != nil || !r.prefix.IsValid()):
		return errdefs.Invalidf("the exception %.300q is not an address or a range, and a name could be reached by its address; write it like !203.0.113.0/24", spec)
	case err != nil:
		return errdefs.Invalidf("allowed host %.300q: %w; write it like pypi.org, *.example.com, "+
			"db.example.com:5432, 10.0.0.0/24 or [2001:db8::1]:443, or %s for every public host", spec, err, Internet)
	case r.name == "localhost" || strings.HasSuffix(r.name+r.suffix, ".localhost"):
		return errdefs.Invalidf("allowed host %q is the sandbox itself, which needs no rule; "+
			"to reach a port of this machine, allow 127.0.0.1:PORT", spec)
	case IsException(spec):
		p.exceptions = append(p.exceptions, r)
	case r.port != 0 || r.public:
		p.rules = append(p.rules, r)
	default:
		for _, r.port = range webPorts {
			p.rules = append(p.rules, r)
		}
	}
	return nil
}

var webPorts = []uint16{80, 443}

// parseRule leaves the port 0 when s has none.
func parseRule(s string) (rule, error) {
	if strings.Contains(s, "://") {
		return rule{}, errors.New("a rule is a host, not a URL")
	}
	s, port, err := cutPort(s)
	if err != nil {
		return rule{}, err
	}
	if s == Internet {
		return rule{public: true, port: port}, nil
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

func (p policy) allows(t target) bool {
	return slices.ContainsFunc(p.rules, func(r rule) bool { return r.allows(t) })
}

// lists reports whether a rule other than Internet allows t.
func (p policy) lists(t target) bool {
	return slices.ContainsFunc(p.rules, func(r rule) bool { return !r.public && r.allows(t) })
}

// ports lists in order the ports on which h is allowed. Where all are, it has the web's and those that a rule names.
func (p policy) ports(h host) []uint16 {
	var ports []uint16
	for _, r := range p.rules {
		if r.covers(h) && r.port == 0 {
			ports = append(ports, webPorts...)
		} else if r.covers(h) {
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
