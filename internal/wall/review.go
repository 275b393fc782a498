package wall

import (
	"context"

	"github.com/sable/sable/internal/mounts"
)

// Viewer makes the private view of a workspace that is under review. Package
// sable puts it in the workspace's place, so a back end sees an ordinary mount.
type Viewer interface {
	// View returns a copy, or perhaps an overlay if that is allowed. The
	// host's folder is never the Host of what it returns.
	View(ctx context.Context, overlay bool) (mounts.Mount, error)
}
