package egress

import (
	"maps"
	"slices"
)

// Shorten names each preset that an allow-list holds whole, in place of its hosts. The presets come first.
func Shorten(rules []string) []string {
	var short []string
	rest, all := slices.Clone(rules), presets()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !slices.ContainsFunc(all[name], func(host string) bool { return !slices.Contains(rules, host) }) {
			short = append(short, name)
			rest = slices.DeleteFunc(rest, func(rule string) bool { return slices.Contains(all[name], rule) })
		}
	}
	return append(short, rest...)
}
