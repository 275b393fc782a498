package native

import (
	"context"
	"os"

	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/scratch"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// describeScratch keeps the scratch space in memory if it fits, and else on the host's disk.
func (in *instance) describeScratch(ctx context.Context, space *jail.Scratch) error {
	space.Size, space.Inodes = in.plan.Disk, in.plan.Inodes()
	if in.plan.ScratchInMemory() {
		in.info.Duties.Scratch = []string{"/dev/shm"}
		return nil
	}
	why := "only root can make a file system of a fixed size"
	if in.user.Own {
		fd, err := scratch.Disk(ctx, space.Size, space.Inodes, in.user.UID, in.user.GID)
		if err == nil {
			space.Source = &jail.Source{FD: in.pass(os.NewFile(uintptr(fd), "scratch"))}
			in.info.Duties.Scratch = []string{"/dev/shm"}
			return nil
		}
		why = err.Error()
	}
	dir, err := scratch.Folder(in.lease, in.plan.ID, in.user.UID, in.user.GID)
	if err != nil {
		return err
	}
	in.info.Duties.PolledScratch = []string{"/tmp", wall.Home, "/dev/shm"}
	if !in.plan.Mounted(wall.Workspace) {
		in.info.Duties.PolledScratch = append(in.info.Duties.PolledScratch, wall.Workspace)
	}
	in.info.Weakened = append(in.info.Weakened, wall.Weakness{
		Guard: "disk", HeldBy: "polling", Detail: "scratch space larger than half of the memory is a folder whose size is polled: " + why,
	})
	if space.Source = (&jail.Source{Path: wire.Text(dir)}); in.user.Own {
		_, err = in.detach(space.Source, true)
	}
	return err
}
