package tools

import (
	"slices"
	"testing"

	"github.com/sable/sable"
)

func TestEffectsFollowThePolicy(t *testing.T) {
	workspace := sable.Mount{Guest: "/workspace", Writable: true}
	for name, c := range map[string]struct {
		policy                 sable.Policy
		destructive, openWorld bool // for code
	}{
		"the default":       {},
		"a read-only mount": {policy: sable.Policy{Mounts: []sable.Mount{{Guest: "/data"}}}},
		"a workspace":       {policy: sable.Policy{Mounts: []sable.Mount{workspace}}, destructive: true},
		"a review":          {policy: sable.Policy{Mounts: []sable.Mount{workspace}, Review: "gate"}},
		"beside a review":   {policy: sable.Policy{Mounts: []sable.Mount{workspace, {Guest: "/out", Writable: true}}, Review: "gate"}, destructive: true},
		"a host later":      {policy: sable.Policy{Network: sable.Network{MaxHosts: []string{"a.test"}}}, openWorld: true},
		"a host":            {policy: sable.Policy{Network: sable.Network{AllowHosts: []string{"a.test"}}}, openWorld: true},
	} {
		for _, tool := range catalogue {
			runs := slices.Contains([]string{"execute_python", "execute_javascript", "run_command"}, tool.name)
			writes := runs || slices.Contains([]string{"write_file", "edit_file"}, tool.name)
			if destructive, openWorld := tool.destructive(&c.policy), tool.openWorld(&c.policy); destructive != (writes && c.destructive) || openWorld != (runs && c.openWorld) {
				t.Errorf("%s: %s is destructive: %t, and open to the world: %t", name, tool.name, destructive, openWorld)
			}
		}
	}
}
