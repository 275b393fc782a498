package egress

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// host is a name or an address in its one canonical form, so that == compares it.
type host struct {
	name string
	addr netip.Addr
}

func (h host) String() string {
	if h.name != "" {
		return h.name
	}
	return h.addr.String()
}

// isCalled reports whether a client that connected to h may call it named. A rule
// for 127.0.0.1 is used as localhost too.
func (h host) isCalled(named host) bool {
	return named == h || named.name == "localhost" && h.addr.IsLoopback()
}

// target is what the code asks to reach. A lookup has no port.
type target struct {
	host
	port uint16
}

func (t target) String() string {
	return net.JoinHostPort(t.host.String(), strconv.Itoa(int(t.port)))
}

// parseHost accepts only what every resolver reads in the same way.
func parseHost(s string) (host, error) {
	if addr, err := netip.ParseAddr(s); err == nil {
		if addr.Zone() != "" {
			return host{}, errors.New("an address cannot have a zone")
		}
		return host{addr: addr.Unmap()}, nil
	}
	s = strings.TrimSuffix(s, ".")
	if s == "" || len(s) > 253 {
		return host{}, errors.New("a name has 1 to 253 characters")
	}
	for _, c := range []byte(s) {
		if !isAlnum(c) && c != '-' && c != '_' && c != '.' {
			return host{}, errors.New("a name has only ASCII letters, digits, hyphens, underscores and dots")
		}
	}
	s = strings.ToLower(s)
	var last string
	for last = range strings.SplitSeq(s, ".") {
		if last == "" || len(last) > 63 {
			return host{}, errors.New("each part of a name has 1 to 63 characters")
		}
	}
	// The C library reads 127.1, 2130706433 and 0x7f000001 as addresses.
	digits, hex := strings.CutPrefix(last, "0x")
	if strings.Trim(last, "0123456789") == "" || hex && strings.Trim(digits, "0123456789abcdef") == "" {
		return host{}, errors.New("a name cannot end in a number, and an IPv4 address has four decimal parts")
	}
	return host{name: s}, nil
}

func isAlnum(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}

// cutPort splits HOST[:PORT]. An IPv6 host needs brackets to have a port. The
// port is 0 when there is none.
func cutPort(s string) (string, uint16, error) {
	var digits string
	switch {
	case strings.HasPrefix(s, "["):
		inner, rest, closed := strings.Cut(s[1:], "]")
		if !closed || !strings.Contains(inner, ":") || rest != "" && rest[0] != ':' {
			return "", 0, errors.New("brackets go around an IPv6 address")
		}
		if rest == "" {
			return inner, 0, nil
		}
		s, digits = inner, rest[1:]
	case strings.Count(s, ":") == 1:
		s, digits, _ = strings.Cut(s, ":")
	default:
		return s, 0, nil
	}
	port, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || port == 0 {
		return "", 0, errors.New("a port is a number from 1 to 65535")
	}
	return s, uint16(port), nil
}

// parseTarget parses HOST[:PORT], with a port for when there is none.
func parseTarget(s string, fallback uint16) (target, error) {
	s, port, err := cutPort(s)
	if err != nil {
		return target{}, err
	}
	h, err := parseHost(s)
	return target{h, cmp.Or(port, fallback)}, err
}
