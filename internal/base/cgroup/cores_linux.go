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
