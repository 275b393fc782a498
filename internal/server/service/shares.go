package service

import (
	"cmp"
	"maps"
	"slices"
)

// weights returns the size of each tenant's share of memory, relative to the others'.
// Shares are equal, unless the operator has given a tenant a larger max_memory than the default.
func (s *Service) weights(held map[string]int64) map[string]float64 {
	weights := map[string]float64{}
	for name := range held {
		weights[name] = float64(max(s.config.Tenant(name).MaxMemory, s.admission.machine.maxMemory/2, 1))
	}
	return weights
}

// byNeed returns the tenants, from the one that holds the least for its share to the one that holds the most.
func byNeed(held map[string]int64, weights map[string]float64) []string {
	return slices.SortedFunc(maps.Keys(held), func(a, b string) int {
		return cmp.Compare(float64(held[a])/weights[a], float64(held[b])/weights[b])
	})
}

// fairBounds returns how far each tenant could grow, if the others stood still, before all
// of total was in use and it was the one furthest over its share.
func fairBounds(total int64, held map[string]int64, weights map[string]float64) map[string]int64 {
	order, bounds := byNeed(held, weights), map[string]int64{}
	var allWeight float64
	for _, weight := range weights {
		allWeight += weight
	}
	for _, name := range order {
		// Those that hold less than their part of what is left keep it, and the rest divide the remainder.
		left, weight := float64(total), allWeight
		for _, other := range order {
			if other != name && float64(held[other]) <= left*weights[other]/weight {
				left -= float64(held[other])
				weight -= weights[other]
			}
		}
		bounds[name] = int64(left * (weights[name] / weight))
	}
	return bounds
}
