//go:build linux

package kubernetes

import (
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/conformance"
)

func conform(t *testing.T, o Options, pool *sable.PoolOptions, only ...string) {
	t.Parallel()
	conformance.Run(t, conformance.Target{
		Backend: New(o), Image: testImage, Pool: pool, Only: only, Slow: true,
		Leftovers: func(id string) []string { return pods(t, o, "sable-"+id) },
	})
}

func TestConformance(t *testing.T) { conform(t, rigged(t), nil, conformance.Engine...) }

// inNamespace are the cases in which a guest that has nested a network namespace differs.
var inNamespace = []string{
	"containment/only_loopback", "containment/guest_is_out_of_reach", "containment/no_privileges", "containment/system_calls",
	"limits/pids", "network/a_rule_is_a_host_and_a_port",
}

func TestConformanceRunsc(t *testing.T) {
	o := rigged(t)
	o.RuntimeClass = "gvisor"
	conform(t, o, nil, append(inNamespace, "limits/memory", "mounts/read_only_and_writable")...)
}

func TestConformanceInANamespace(t *testing.T) {
	o := rigged(t)
	o.SeccompProfile = "namespaces.json"
	conform(t, o, nil, inNamespace...)
}

func TestConformanceOfAPool(t *testing.T) {
	conform(t, rigged(t), &sable.PoolOptions{Size: 1}, "scripts/one_shot")
}
