package gvisor_test

import (
	"testing"

	"github.com/sable/sable/gvisor"
	"github.com/sable/sable/internal/conformance"
	"github.com/sable/sable/internal/testneed"
)

func TestMain(m *testing.M) { testneed.Main(m) }

func TestConformance(t *testing.T) {
	testneed.Program(t, "runsc")
	conformance.Run(t, conformance.Target{Backend: gvisor.New()})
}
