package native_test

import (
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/conformance"
	"github.com/sable/sable/internal/testneed"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testneed.Main(m) }

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Target{Backend: native.New()})
}

func TestConformanceOfForks(t *testing.T) {
	conformance.Run(t, conformance.Target{Backend: native.New(), Pool: &sable.PoolOptions{Size: 1}})
}
