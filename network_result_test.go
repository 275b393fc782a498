package sable

import (
	"fmt"
	"slices"
	"testing"

	"github.com/sable/sable/internal/egress"
)

func TestALookupIsListedOnlyUntilAConnectionFollows(t *testing.T) {
	lookup := func(host string) egress.Decision { return egress.Decision{Host: host, Allowed: true} }
	used := egress.Decision{Host: "a.test", Port: 443, Allowed: true}
	cut := egress.Decision{Host: "a.test", Port: 443}
	var l connectionList
	for _, d := range []egress.Decision{lookup("a.test"), lookup("b.test"), used, lookup("a.test"), used, cut, cut} {
		l.add(d)
	}
	if want := []egress.Decision{used, lookup("b.test"), cut}; !slices.Equal(l.entries, want) || l.cut {
		t.Errorf("got %+v, want %+v", l.entries, want)
	}
}

func TestAllowedHostsDoNotCrowdOutADenial(t *testing.T) {
	var l connectionList
	for i := range 2 * maxConnections {
		l.add(egress.Decision{Host: fmt.Sprint("n", i), Allowed: true})
	}
	l.add(egress.Decision{Host: "denied.test", Port: 443, Reason: "of this", Remedy: "do that"})
	if len(l.entries) != maxConnections+1 || !l.cut {
		t.Errorf("%d entries, cut %v", len(l.entries), l.cut)
	}
	cause, remedy := l.explain("Time ran out", "hurry")
	if cause != "Time ran out, and network access to denied.test:443 was denied because of this" || remedy != "hurry; as for the network, do that" {
		t.Errorf("the hint is %q; %q", cause, remedy)
	}
}
