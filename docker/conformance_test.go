//go:build linux

package docker

import (
	"testing"

	"github.com/sable/sable/internal/conformance"
)

func conform(t *testing.T, options Options) {
	conformance.Run(t, conformance.Target{
		Backend: New(options), Image: testImage(t), Leftovers: func(id string) []string { return leftovers(t, id) },
	})
}

func TestConformance(t *testing.T)       { conform(t, Options{}) }
func TestConformanceRunsc(t *testing.T)  { conform(t, Options{Runtime: "runsc"}) }
func TestConformanceRemote(t *testing.T) { conform(t, Options{Host: remote(t)}) }
