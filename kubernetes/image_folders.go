package kubernetes

import (
	"context"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// imageFolders is backend.Info.ImageFolders. It reads them in the stream's container, which has the code's image and no scratch space.
func (in *instance) imageFolders(ctx context.Context, folders []string, add image.AddFile) error {
	packer, err := in.cluster.openProcess(ctx, "exec", in.name, streamContainer, podmsg.Guest, podmsg.Mode, podmsg.Folders, strings.Join(folders, ":"))
	if err != nil {
		return errdefs.Unavailablef("%w", err)
	}
	defer packer.Close()
	defer context.AfterFunc(ctx, func() { packer.Close() })()
	for _, folder := range folders {
		if err := image.ReadFolder(packer, folder, add); err != nil {
			return err
		}
	}
	return nil
}
