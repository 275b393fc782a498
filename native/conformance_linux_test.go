package native_test

import (
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/conformance"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Target{Backend: native.New(), Reference: true})
}

func TestConformanceOfForks(t *testing.T) {
	conformance.Run(t, conformance.Target{Backend: native.New(), Pool: &sable.PoolOptions{Size: 1}})
}
