package docker

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"

	"github.com/moby/moby/client"
)

// tarEntry is an entry of a tar archive, the one form in which the API takes files.
type tarEntry struct {
	tar.Header
	content []byte
}

// extract unpacks entries, with their owners, in a folder of a container.
func (d *daemon) extract(ctx context.Context, name, dir string, entries []tarEntry) error {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, e := range entries {
		e.Typeflag, e.Size = cmp.Or(e.Typeflag, tar.TypeReg), int64(len(e.content))
		_ = w.WriteHeader(&e.Header) // a buffer takes all, and the daemon refuses an archive that is not whole
		_, _ = w.Write(e.content)
	}
	_ = w.Close()
	_, err := d.api.CopyToContainer(ctx, name, client.CopyToContainerOptions{DestinationPath: dir, Content: &archive, AllowOverwriteDirWithFile: true})
	return err
}
