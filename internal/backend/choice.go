package backend

// Choice is what package sable exports as Backend. Its fields are hidden so
// that this contract can change without breaking programs.
type Choice struct {
	backends []Backend
	auto     bool
	pool     Pool
}

// Pool makes sandboxes ahead. Only package sable's own implements it.
type Pool interface {
	// Backend returns the Choice that draws on the pool.
	Backend() Choice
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

// Pooled is c, with sandboxes that come from pool, or from none if that is nil.
func Pooled(c Choice, pool Pool) Choice {
	c.pool = pool
	return c
}

// PoolOf returns what Pooled was given, or nil.
func PoolOf(c Choice) Pool { return c.pool }

// Candidates returns c's back ends, and whether the caller left the choice open.
func Candidates(c Choice) (backends []Backend, auto bool) { return c.backends, c.auto }
