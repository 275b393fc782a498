package docker

import (
	"cmp"
	"context"
	"io"
	"path"
	"slices"

	cerrdefs "github.com/containerd/errdefs"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/image"
)

// imageInfo describes an image that the daemon has.
type imageInfo struct {
	id            string
	env           []string
	user, workDir string
	volumes       []string // the clean paths of its VOLUMEs, sorted
}

func (d *daemon) inspectImage(ctx context.Context, ref string) (imageInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	found, err := d.api.ImageInspect(ctx, ref)
	if err != nil || found.Config == nil {
		return imageInfo{id: found.ID}, err
	}
	var volumes []string
	for dir := range found.Config.Volumes {
		volumes = append(volumes, path.Join("/", dir))
	}
	slices.Sort(volumes)
	return imageInfo{found.ID, found.Config.Env, found.Config.User, found.Config.WorkingDir, slices.Compact(volumes)}, nil
}

// findImage looks an image up, and has the daemon pull it if it is missing.
func (d *daemon) findImage(ctx context.Context, ref string, progress io.Writer) (imageInfo, error) {
	name, err := image.ParseName(ref)
	if err != nil {
		return imageInfo{}, err
	}
	found, err := d.inspectImage(ctx, ref)
	if cerrdefs.IsNotFound(err) {
		if err := d.pull(ctx, name, progress); err != nil {
			return found, cmp.Or(ctx.Err(), name.Failure("pull", err))
		}
		found, err = d.inspectImage(ctx, ref)
	}
	if cerrdefs.IsInvalidArgument(err) {
		return found, errdefs.Invalidf("Docker refuses the image name %q: %v; correct it", ref, termsafe.Error(err, 600))
	}
	return found, d.failure("look up the image", err)
}

// replaced returns a function that reports whether ref has stopped meaning the image id. If the daemon
// cannot say, it reports true, and the start of a new sandbox gives the cause.
func (d *daemon) replaced(ref, id string) func(context.Context) bool {
	return func(ctx context.Context) bool {
		found, err := d.inspectImage(ctx, ref)
		return err != nil || found.id != id
	}
}
