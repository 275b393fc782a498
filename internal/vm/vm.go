// Package vm is the wall that is a virtual machine, whichever monitor runs it.
//
//	sable ── sable-guest monitor ── the monitor ══ sable-guest vm ── sable-guest native ── the code
//
// The first guest confines the monitor and ends it with the owner. The second
// is the VM's init (package boot). The third is the native back end's.
package vm

import (
	"github.com/sable/sable/internal/wall"
)

const level = "vm"

// Capabilities are those of every monitor.
func Capabilities() wall.Capabilities {
	return wall.Capabilities{Level: level, HostImage: true, OCIImages: true, Paths: true, Network: true}
}
