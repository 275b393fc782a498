package hostuser

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"

	"github.com/sable/sable/internal/backend/guestbin"
	"github.com/sable/sable/internal/base/subids"
	"github.com/sable/sable/internal/host/image"
)

// subordinate suits an ordinary user with many ids. The files have the owners that every one of that user's sandboxes has.
type subordinate struct{ ids *subids.IDs }

func (s subordinate) Name() string { return "subordinate " + s.ids.String() }

// Apply has sable-guest do it as root among those ids, from an archive with no content.
func (s subordinate) Apply(ctx context.Context, root string, files []image.Owned) error {
	if len(files) == 0 {
		return nil
	}
	guest, err := guestbin.Local()
	if err != nil {
		return err
	}
	var list bytes.Buffer
	archive := tar.NewWriter(&list)
	for _, f := range files {
		h := &tar.Header{Name: "." + f.Path, Uid: f.UID, Gid: f.GID, PAXRecords: map[string]string{}}
		for name, value := range f.Xattrs {
			h.PAXRecords["SCHILY.xattr."+name] = string(value)
		}
		if err := archive.WriteHeader(h); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	if err := s.ids.Run(ctx, guest.Command("own", root, subids.Unmapped), list.Bytes()); err != nil {
		return fmt.Errorf("giving the image's files their owners: %w", err)
	}
	return nil
}
