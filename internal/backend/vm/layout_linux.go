package vm

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/backend/launcher/scratch"
	"github.com/sable/sable/internal/backend/vm/disk"
	"github.com/sable/sable/internal/backend/vm/kernel"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

// The disk for copied folders has room for twice their first size, for copiesGrowth calls that each add as much as the disk
// limit allows, and for copiesSpare more.
const (
	copiesGrowth = 16
	copiesSpare  = 1 << 30
)

// minFileLimit leaves Firecracker's jailer room to copy the program.
const minFileLimit = 256 << 20

// layout describes a sandbox's files to the three guests: the monitor's supervisor, the VM's init and the one that serves
// calls.
type layout struct {
	in      *launcher.Instance
	plan    *backend.Plan // as it was asked for, which in.Plan is not
	machine *Machine
	dir     string // on the host; it goes with the cleanup record

	files     []setup.Entry
	init      vmmsg.Config
	isolation setup.Config

	maxFileSize uint64 // that of the largest writable disk, and at least minFileLimit
}

func (l *layout) lay(ctx context.Context, k *kernel.Kernel) error {
	l.isolation = setup.Config{Version: protocol.Version, Size: l.plan.Size(), Routes: l.plan.Routes}
	image := l.image
	if l.plan.WritableRoot {
		image = l.overlay
	}
	for _, step := range []func(context.Context) error{image, l.installed, l.scratch, l.mounts} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	slices.SortStableFunc(l.isolation.Mounts, func(a, b setup.Entry) int { return cmp.Compare(a.Path, b.Path) })
	l.addFile(KernelFile, k.Image, false)
	return l.create(InitrdFile, false, func(f *os.File) error {
		guest, err := l.in.Guest.Content()
		if err != nil {
			return err
		}
		return k.WriteInitrd(f, guest)
	})
}

func (l *layout) addFile(name, path string, writable bool) {
	l.files = append(l.files, setup.Entry{Path: protocol.Text(name), Source: &setup.Source{Path: protocol.Text(path)}, Writable: writable})
}

// create makes a file that is the monitor's alone.
func (l *layout) create(name string, writable bool, fill func(*os.File) error) error {
	f, err := os.OpenFile(filepath.Join(l.dir, name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		l.addFile(name, f.Name(), writable)
		err = errors.Join(fill(f), f.Chown(l.in.User.UID, l.in.User.GID), f.Close())
	}
	if err != nil {
		return errdefs.Unavailablef("cannot make the VM's %s file: %w; check that e2fsprogs is installed, and that SABLE_HOME has room for {Limits.Disk}", name, err)
	}
	return nil
}

func (l *layout) addDisk(label string, writable bool) {
	l.init.Disks = append(l.init.Disks, vmmsg.Disk{Label: label, Writable: writable})
	l.machine.Disks = append(l.machine.Disks, Disk{File: label, Writable: writable})
}

func (l *layout) cachedDisk(label, path string) {
	l.addFile(label, path, false)
	l.addDisk(label, false)
}

func (l *layout) emptyDisk(ctx context.Context, label string, size, inodes int64) error {
	l.addDisk(label, true)
	owner, _ := l.init.IDs()
	err := l.create(label, true, func(f *os.File) error { return scratch.Format(ctx, f, label, size, inodes, owner, owner) })
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	info, err := os.Stat(filepath.Join(l.dir, label))
	if err == nil {
		l.maxFileSize = max(l.maxFileSize, uint64(info.Size()))
	}
	return err
}

func onDisk(label string, path protocol.Text) *setup.Source {
	return &setup.Source{Path: protocol.Text(vmmsg.MountPoint(label)) + path}
}

func (l *layout) image(ctx context.Context) error {
	path, entries, err := l.imageDisk(ctx)
	if err != nil {
		return err
	}
	for i, e := range entries {
		if e.Source != nil {
			entries[i].Source = onDisk(vmmsg.ImageDisk, e.Path)
		}
	}
	l.isolation.Image = entries
	l.cachedDisk(vmmsg.ImageDisk, path)
	return nil
}

func (l *layout) imageDisk(ctx context.Context) (path string, entries []setup.Entry, err error) {
	if l.plan.Image == backend.HostImage {
		return l.hostDisk(ctx)
	}
	held, entries, err := l.in.HoldImage(ctx)
	if err == nil {
		l.isolation.Listings, err = l.in.Listings(ctx, held)
	}
	if err == nil {
		path, err = disk.OfImage(ctx, held, l.plan.Progress)
	}
	return path, append(entries, setup.EtcFiles()...), err
}

// hostDisk keeps the copy of /etc in SABLE_HOME even for root, or each boot would outdate the disk.
func (l *layout) hostDisk(ctx context.Context) (string, []setup.Entry, error) {
	cache, err := launcher.HostCache()
	if err != nil {
		return "", nil, err
	}
	held, err := l.in.HoldHostImage(ctx, cache)
	if err != nil {
		return "", nil, err
	}
	entries := held.Entries()
	path, err := disk.OfHost(ctx, entries, l.plan.Progress)
	return path, launcher.HostEntries(entries), err
}

func (l *layout) installed(ctx context.Context) error {
	plan := l.plan
	l.isolation.Mounts = append(l.isolation.Mounts, launcher.InstalledLinks(plan)...)
	if len(plan.Installed.Mounts) == 0 {
		return nil
	}
	for _, m := range plan.Installed.Mounts {
		if !plan.Mounted(m.Guest) {
			l.isolation.Mounts = append(l.isolation.Mounts, setup.Entry{Path: protocol.Text(m.Guest), Source: onDisk(vmmsg.PythonDisk, protocol.Text(m.Guest))})
		}
	}
	path, err := disk.OfInstalled(ctx, plan.Installed.Mounts, plan.Progress)
	l.cachedDisk(vmmsg.PythonDisk, path)
	return err
}

// scratchInMemory is false for a writable root, whose layer needs attributes that tmpfs lacks before Linux 6.6.
func scratchInMemory(plan *backend.Plan) bool { return plan.ScratchInMemory() && !plan.WritableRoot }

func (l *layout) scratch(ctx context.Context) error {
	plan := l.plan
	l.isolation.Scratch = setup.Scratch{Size: plan.Disk, Inodes: plan.Inodes()}
	l.in.Details.BackendConfig.Scratch = []string{"/dev/shm"}
	if scratchInMemory(plan) {
		return nil
	}
	l.isolation.Scratch.Source = onDisk(vmmsg.ScratchDisk, "")
	return l.emptyDisk(ctx, vmmsg.ScratchDisk, plan.Disk, plan.Inodes())
}

func (l *layout) mounts(ctx context.Context) error {
	const block = 4096
	plan := l.plan
	if len(plan.Mounts) == 0 {
		return nil
	}
	var size, entries int64
	for i, m := range plan.Mounts {
		l.init.Copies = append(l.init.Copies, m.Dir)
		for _, guest := range plan.Places(m.Guest) {
			l.isolation.Mounts = append(l.isolation.Mounts, setup.Entry{Path: protocol.Text(guest), Source: &setup.Source{Path: protocol.Text(vmmsg.CopyPath(i))}, Writable: true})
		}
		_ = filepath.WalkDir(m.Host, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil { // the copy reports what cannot be read
				if info, err := entry.Info(); err == nil {
					size, entries = size+info.Size()+block, entries+1
				}
			}
			return ctx.Err()
		})
	}
	l.in.Details.Copy(plan.Mounts)
	l.in.Details.PollMounts(plan.Mounts)
	l.in.Details.BackendConfig.Alias = protocol.Text(plan.Alias())
	room := min(copiesGrowth*plan.Disk, plan.Disk+64<<30) + copiesSpare
	return l.emptyDisk(ctx, vmmsg.CopiesDisk, 2*size+room, 2*entries+room/(4*block))
}
