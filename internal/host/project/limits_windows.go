package project

import "math"

// mostOpenFiles is no limit, since sandboxes do not run on this kernel.
func mostOpenFiles() uint64 { return math.MaxUint64 }
