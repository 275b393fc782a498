//go:build !linux

package service

import "github.com/sable/sable/internal/base/cgroup"

// startScope is nil, since only Linux has systemd.
var startScope cgroup.ScopeStarter
