package launcher

import (
	"context"
	"os"

	"github.com/sable/sable/internal/backend/launcher/scratch"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// describeScratch keeps the scratch space in memory if it fits, and else on the host's disk.
func (in *Instance) describeScratch(ctx context.Context, space *setup.Scratch) error {
	space.Size, space.Inodes = in.Plan.Disk, in.Plan.Inodes()
	if in.Plan.ScratchInMemory() {
		in.Details.BackendConfig.Scratch = []string{"/dev/shm"}
		return nil
	}
	why := "only root can make a file system of a fixed size"
	if in.User.Own {
		fd, err := scratch.Disk(ctx, space.Size, space.Inodes, in.User.UID, in.User.GID)
		if err == nil {
			space.Source = &setup.Source{FD: in.Pass(os.NewFile(uintptr(fd), "scratch"))}
			in.Details.BackendConfig.Scratch = []string{"/dev/shm"}
			return nil
		}
		why = err.Error()
	}
	dir, err := scratch.Folder(in.Cleanup, in.Plan.ID, in.User.UID, in.User.GID)
	if err != nil {
		return err
	}
	in.Details.BackendConfig.PolledScratch = in.Plan.ScratchDirs()
	in.Details.Weaken("disk", "polling", "scratch space larger than half of the memory is a folder whose size is polled: "+why, false)
	space.Source = &setup.Source{Path: protocol.Text(dir)}
	if in.User.Own {
		_, err = in.detach(space.Source, true)
	}
	return err
}
