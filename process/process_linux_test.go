package process

import (
	"testing"

	"github.com/sable/sable/internal/confine"
	"github.com/sable/sable/internal/conformance"
	"github.com/sable/sable/internal/testneed"
)

func TestMain(m *testing.M) { testneed.Main(m) }

func TestConformance(t *testing.T) {
	testneed.That(t, confine.ABI() > 0, "Landlock")
	conformance.Run(t, conformance.Target{Backend: New()})
}
