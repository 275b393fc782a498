package egress

import (
	"fmt"
	"slices"
	"testing"
)

func TestALookupIsListedOnlyUntilAConnectionFollows(t *testing.T) {
	lookup := func(host string) Decision { return Decision{Host: host, Allowed: true} }
	used := Decision{Host: "a.test", Port: 443, Allowed: true}
	cut := Decision{Host: "a.test", Port: 443}
	var l DecisionList
	for _, d := range []Decision{lookup("a.test"), lookup("b.test"), used, lookup("a.test"), used, cut, cut} {
		l.Add(d)
	}
	if want := []Decision{used, lookup("b.test"), cut}; !slices.Equal(l.Entries, want) || l.Cut {
		t.Errorf("got %+v, want %+v", l.Entries, want)
	}
}

func TestAllowedHostsDoNotCrowdOutADenial(t *testing.T) {
	var l DecisionList
	for i := range 2 * maxListed {
		l.Add(Decision{Host: fmt.Sprint("n", i), Allowed: true})
	}
	l.Add(Decision{Host: "denied.test", Port: 443, Reason: "of this", Remedy: "do that"})
	if len(l.Entries) != maxListed+1 || !l.Cut {
		t.Errorf("%d entries, cut %v", len(l.Entries), l.Cut)
	}
	cause, remedy := l.Explain("Time ran out", "hurry")
	if cause != "Time ran out, and network access to denied.test:443 was denied because of this" || remedy != "hurry; as for the network, do that" {
		t.Errorf("the hint is %q; %q", cause, remedy)
	}
}
