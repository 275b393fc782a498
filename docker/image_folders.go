package docker

import (
	"context"
	"errors"
	"io/fs"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/moby/moby/client"

	"github.com/sable/sable/internal/host/image"
)

// imageFolders is backend.Info.ImageFolders. It reads them from a helper, in which nothing covers them.
func (in *instance) imageFolders(ctx context.Context, folders []string, add image.AddFile) (err error) {
	name, removeHelper := in.claimHelper()
	defer func() { err = errors.Join(err, removeHelper()) }()
	d := in.daemon
	bounded, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if err := d.createHelper(bounded, name, &in.image, in.config.Labels); err != nil {
		return d.failure("read the image", err)
	}
	for _, folder := range folders {
		from := func(path string) (client.CopyFromContainerResult, error) {
			return d.api.CopyFromContainer(ctx, name, client.CopyFromContainerOptions{SourcePath: path})
		}
		found, err := from(folder)
		if err == nil && found.Stat.Mode&fs.ModeSymlink != 0 && found.Stat.LinkTarget != "/" {
			found.Content.Close()
			found, err = from(found.Stat.LinkTarget)
		}
		if cerrdefs.IsNotFound(err) {
			continue
		} else if err != nil {
			return d.failure("read "+folder+" of the image", err)
		}
		err = image.ReadFolder(found.Content, folder, add)
		found.Content.Close()
		if err != nil {
			return err
		}
	}
	return nil
}
