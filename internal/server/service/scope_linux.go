package service

import (
	"github.com/sable/sable/internal/backend/launcher/systemd"
	"github.com/sable/sable/internal/base/cgroup"
)

var startScope cgroup.ScopeStarter = systemd.StartScope
