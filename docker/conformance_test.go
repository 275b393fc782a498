//go:build linux

package docker

import (
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/conformance"
	"github.com/sable/sable/internal/testing/testenv"
)

func conform(t *testing.T, options Options, only ...string) {
	conformance.Run(t, conformance.Target{
		Backend: New(options), Image: testImage(t), Only: only, Variant: true, Slow: options.Host != "",
		Leftovers: func(id string) []string { return leftovers(t, id) },
	})
}

func TestConformance(t *testing.T) { conform(t, Options{}) }
func TestConformanceRunsc(t *testing.T) {
	testenv.Slow(t)
	conform(t, Options{Runtime: "runsc"}, conformance.Engine...)
}

func conformAsRoot(t *testing.T, options Options, only ...string) {
	testenv.Slow(t)
	conformance.Run(t, conformance.Target{
		Backend: New(options), Image: testImage(t), Root: true, Only: only,
		Leftovers: func(id string) []string { return leftovers(t, id) },
	})
}

func TestConformanceAsRoot(t *testing.T) { conformAsRoot(t, Options{}, conformance.RootCore...) }
func TestConformanceAsRootRunsc(t *testing.T) {
	conformAsRoot(t, Options{Runtime: "runsc"}, "root", "containment/no_privileges", "containment/guest_is_out_of_reach")
}

// The container is the same on a remote daemon. The stream and the folders are not.
func TestConformanceRemote(t *testing.T) {
	conform(t, Options{Host: remote(t)}, "mounts/workspace_changes_reach_the_host", "mounts/read_only_and_writable", "lifecycle", "files/transfers", "commands/much_stdin", "background/dial",
		"limits/growth_of_a_workspace_is_stopped", "limits/growth_too_deep_to_measure_is_stopped", "scripts/in_a_workspace_imports_its_neighbours")
}

func TestConformanceOfAPool(t *testing.T) {
	testenv.Slow(t)
	conformance.Run(t, conformance.Target{
		Backend: New(Options{}), Image: testImage(t), Pool: &sable.PoolOptions{Size: 1}, Only: []string{"scripts/one_shot", "scripts/output_and_an_error"},
	})
}
