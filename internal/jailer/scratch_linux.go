package jailer

import (
	"context"
	"os"

	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/scratch"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// describeScratch keeps the scratch space in memory if it fits, and else on the host's disk.
func (in *Instance) describeScratch(ctx context.Context, space *jail.Scratch) error {
	space.Size, space.Inodes = in.Plan.Disk, in.Plan.Inodes()
	if in.Plan.ScratchInMemory() {
		in.Facts.Duties.Scratch = []string{"/dev/shm"}
		return nil
	}
	why := "only root can make a file system of a fixed size"
	if in.User.Own {
		fd, err := scratch.Disk(ctx, space.Size, space.Inodes, in.User.UID, in.User.GID)
		if err == nil {
			space.Source = &jail.Source{FD: in.Pass(os.NewFile(uintptr(fd), "scratch"))}
			in.Facts.Duties.Scratch = []string{"/dev/shm"}
			return nil
		}
		why = err.Error()
	}
	dir, err := scratch.Folder(in.Lease, in.Plan.ID, in.User.UID, in.User.GID)
	if err != nil {
		return err
	}
	in.Facts.Duties.PolledScratch = []string{"/tmp", wall.Home, "/dev/shm"}
	if !in.Plan.Mounted(wall.Workspace) {
		in.Facts.Duties.PolledScratch = append(in.Facts.Duties.PolledScratch, wall.Workspace)
	}
	in.Facts.Weaken("disk", "polling", "scratch space larger than half of the memory is a folder whose size is polled: "+why, false)
	if space.Source = (&jail.Source{Path: wire.Text(dir)}); in.User.Own {
		_, err = in.detach(space.Source, true)
	}
	return err
}
