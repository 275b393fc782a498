package launcher

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/backend/launcher/scratch"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// memoryHoldsLayers reports whether tmpfs has the extended attributes that a writable layer needs, as from Linux 6.6.
func memoryHoldsLayers() bool {
	fd, err := unix.MemfdCreate("probe", unix.MFD_CLOEXEC)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	_, err = unix.Fgetxattr(fd, "user.probe", nil)
	return errors.Is(err, unix.ENODATA)
}

// ScratchInMemory reports whether describeScratch keeps the scratch space there.
func (in *Instance) ScratchInMemory() bool {
	return in.Plan.ScratchInMemory() && (!in.Plan.WritableRoot || memoryHoldsLayers())
}

// describeScratch keeps the scratch space in memory if it fits, and else on the host's disk.
func (in *Instance) describeScratch(ctx context.Context, config *setup.Config) error {
	space := &config.Scratch
	space.Size, space.Inodes = in.Plan.Disk, in.Plan.Inodes()
	if in.ScratchInMemory() {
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
	what := "scratch space larger than half of the memory"
	if in.Plan.ScratchInMemory() {
		what = "before Linux 6.6 a writable root"
	}
	in.Details.BackendConfig.PolledScratch = in.Plan.ScratchDirs()
	if config.Overlay != nil {
		config.Overlay.Polled, in.Details.BackendConfig.PolledScratch = true, []string{"/"}
	}
	in.Details.Weaken("disk", "polling", what+" is a folder whose size is polled: "+why, false)
	space.Source = &setup.Source{Path: protocol.Text(dir)}
	if in.User.Own {
		_, err = in.detach(space.Source, true)
	}
	return err
}
