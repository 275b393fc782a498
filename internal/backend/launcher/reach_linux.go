package launcher

import (
	"path/filepath"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
)

// CheckOutOfReach refuses a file that the isolation depends on, such as runsc or a kernel, if the code could replace it.
func CheckOutOfReach(path string, plan *backend.Plan) error {
	dir, _ := filepath.EvalSymlinks(filepath.Dir(path))
	file, _ := filepath.EvalSymlinks(path)
	for _, m := range plan.Mounts {
		if m.Writable && (slashpath.Within(dir, m.Host) || slashpath.Within(file, m.Host)) {
			return errdefs.Invalidf("%s lies in the writable mount %s, where the code could replace it; move it, or mount the folder read-only", path, m.Host)
		} else if m.Writable && file != "" && slashpath.Within(m.Host, file) {
			return errdefs.Invalidf("the writable mount %s lies in %s, on which the isolation depends; mount it read-only", m.Host, path)
		}
	}
	return nil
}
