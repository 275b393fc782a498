package native_test

import (
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/testing/conformance"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestConformance(t *testing.T) {
	conformance.Run(t, conformance.Target{Backend: native.New(), Reference: true})
}

func TestConformanceOfForks(t *testing.T) {
	only := append([]string{"scripts", "cells", "earlier", "libraries", "limits", "lifecycle", "pools", "packages"}, conformance.Engine...)
	conformance.Run(t, conformance.Target{Backend: native.New(), Pool: &sable.PoolOptions{Size: 1}, Only: only})
}

func TestConformanceAsRoot(t *testing.T) {
	testenv.Slow(t)
	conformance.Run(t, conformance.Target{Backend: native.New(), Root: true, Only: conformance.RootCore})
}

// The host image has few of a real image's layers and owners.
func TestConformanceAsRootOnAnImage(t *testing.T) {
	testenv.Slow(t)
	conformance.Run(t, conformance.Target{Backend: native.New(), Image: conformance.StoredImage(t), Root: true, Only: conformance.RootGuards})
}

// gateless is what a user without /dev/fuse has.
type gateless struct{ backend.Backend }

func (b gateless) Capabilities() backend.Capabilities {
	can := b.Backend.Capabilities()
	can.Gate = false
	return can
}

func TestConformanceOfCopies(t *testing.T) {
	if !backend.CanGate() {
		t.Skip("the other conformance tests copy their folders")
	}
	backends, _ := backend.Candidates(native.New())
	conformance.Run(t, conformance.Target{Backend: backend.Only(gateless{backends[0]}), Only: conformance.FolderSubjects})
}
