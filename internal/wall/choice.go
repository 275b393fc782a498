package wall

import "slices"

// Choice is what package sable exports as Backend. Its fields are hidden so
// that this contract can change without breaking programs.
type Choice struct {
	backends []Backend
	auto     bool
	pool     any
}

// Only chooses b.
func Only(b Backend) Choice { return Choice{backends: []Backend{b}} }

// FirstOf chooses the first that works.
func FirstOf(choices []Choice) Choice {
	all := Choice{auto: true}
	for _, c := range choices {
		all.backends = append(all.backends, c.backends...)
	}
	return all
}

// Wrapped is c with each back end wrapped.
func Wrapped(c Choice, wrap func(Backend) Backend) Choice {
	c.backends = slices.Clone(c.backends)
	for i, b := range c.backends {
		c.backends[i] = wrap(b)
	}
	return c
}

// Pooled is c, with sandboxes that come from a pool of package sable's.
func Pooled(c Choice, pool any) Choice {
	c.pool = pool
	return c
}

// PoolOf returns what Pooled was given, or nil.
func PoolOf(c Choice) any { return c.pool }

// Candidates returns c's back ends, and whether the caller left the choice open.
func Candidates(c Choice) (backends []Backend, auto bool) { return c.backends, c.auto }
