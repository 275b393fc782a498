package cgroup

import (
	"fmt"
	"math/rand/v2"

	"golang.org/x/sys/unix"
)

// PickCores chooses n at random, so that sandboxes spread over the machine.
func PickCores(n int) (*unix.CPUSet, error) {
	var allowed, picked unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, fmt.Errorf("reading the allowed cores: %w", err)
	}
	for _, core := range rand.Perm(len(allowed) * 64) {
		if allowed.IsSet(core) && picked.Count() < n {
			picked.Set(core)
		}
	}
	return &picked, nil
}

// Members lists the cores of a set, which may be nil.
func Members(set *unix.CPUSet) (cores []int) {
	for core := 0; set != nil && len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores
}
