package jailer

import (
	"path/filepath"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wall"
)

// CheckOutOfReach refuses a part of the wall that the code could replace.
func CheckOutOfReach(path string, plan *wall.Plan) error {
	dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
	file, _ := filepath.EvalSymlinks(path)
	for _, m := range plan.Mounts {
		if m.Writable && (mounts.Within(dir, m.Host) || mounts.Within(file, m.Host)) {
			return fault.Invalidf("%s lies in the writable mount %s, where the code could replace it; move it, or mount the folder read-only", path, m.Host)
		} else if m.Writable && file != "" && mounts.Within(m.Host, file) {
			return fault.Invalidf("the writable mount %s lies in %s, which is part of the wall; mount it read-only", m.Host, path)
		}
	}
	return nil
}
