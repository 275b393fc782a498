//go:build !linux

package cgroup

import (
	"context"
	"errors"
)

// MachineMemory is 0, since sandboxes do not run on this kernel.
func MachineMemory() int64 { return 0 }

// OwnMemory is unknown here.
func OwnMemory() Memory { return Memory{} }

// ServerCeiling exists only on Linux.
type ServerCeiling struct{}

// OpenServerCeiling always fails here.
func OpenServerCeiling(context.Context, ScopeStarter) (*ServerCeiling, error) {
	return nil, errors.New("this system has no cgroups")
}

func (*ServerCeiling) Close() error                      { return nil }
func (*ServerCeiling) SetLimit(int64)                    {}
func (*ServerCeiling) LimitTenants(map[string]int64)     {}
func (*ServerCeiling) Used() (bytes int64, stalled bool) { return 0, false }
func (*ServerCeiling) Tenants() map[string]int64         { return nil }
func (*ServerCeiling) Sandboxes(string) map[string]int64 { return nil }
func (*ServerCeiling) Holds(_, _ string) bool            { return false }
