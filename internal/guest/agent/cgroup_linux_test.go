package agent

import "testing"

func TestAnOldPeakDoesNotMakeAKillTheSandboxsOwn(t *testing.T) {
	const limit = 64 << 20
	for name, c := range map[string]struct {
		before, now counts
		own         bool
	}{
		"at the limit":              {counts{}, counts{peak: limit, failures: 30}, true},
		"at the limit again":        {counts{peak: limit, failures: 30}, counts{peak: limit, failures: 60}, true},
		"at the limit only earlier": {counts{peak: limit, failures: 30}, counts{peak: limit, failures: 30}, false},
		"never near it":             {counts{}, counts{peak: limit / 2}, false},
		"the kernel does not count": {counts{peak: limit}, counts{peak: limit}, true},
	} {
		if own := c.now.reachedLimit(c.before, limit); own != c.own {
			t.Errorf("%s: got %t", name, own)
		}
	}
}
