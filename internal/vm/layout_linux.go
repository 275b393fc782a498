package vm

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/jailer"
	"github.com/sable/sable/internal/scratch"
	"github.com/sable/sable/internal/vm/boot"
	"github.com/sable/sable/internal/vm/disk"
	"github.com/sable/sable/internal/vm/kernel"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// The disk for copies has room for twice what the folders hold at the start, and
// for this many calls that each add all that they may, and for some more.
const (
	copiesGrowth = 16
	copiesSpare  = 1 << 30
)

// layout is a sandbox's files, as each of the three guests is told of them.
type layout struct {
	in      *jailer.Instance
	machine *Machine
	dir     string // on the host; it goes with the lease

	files  []jail.Entry
	disks  []boot.Disk
	copies []bool
	wall   jail.Config
}

func (l *layout) lay(ctx context.Context, k *kernel.Kernel) error {
	l.wall = jail.Config{Version: wire.Version, Routes: l.in.Plan.Routes}
	for _, step := range []func(context.Context) error{l.image, l.python, l.scratch, l.mounts} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	slices.SortStableFunc(l.wall.Mounts, func(a, b jail.Entry) int { return cmp.Compare(a.Path, b.Path) })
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
	l.files = append(l.files, jail.Entry{Path: wire.Text(name), Source: &jail.Source{Path: wire.Text(path)}, Writable: writable})
}

// create makes a file that is the monitor's alone.
func (l *layout) create(name string, writable bool, fill func(*os.File) error) error {
	f, err := os.OpenFile(filepath.Join(l.dir, name), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		l.addFile(name, f.Name(), writable)
		err = errors.Join(fill(f), f.Chown(l.in.User.UID, l.in.User.GID), f.Close())
	}
	if err != nil {
		return fault.Unavailablef("cannot make the VM's %s file: %w; check that e2fsprogs is installed, and that SABLE_HOME has room for --disk", name, err)
	}
	return nil
}

func (l *layout) addDisk(label string, writable bool) {
	l.disks = append(l.disks, boot.Disk{Label: label, Writable: writable})
	l.machine.Disks = append(l.machine.Disks, Disk{File: label, Writable: writable})
}

func (l *layout) cachedDisk(label, path string) {
	l.addFile(label, path, false)
	l.addDisk(label, false)
}

func (l *layout) emptyDisk(ctx context.Context, label string, size, inodes int64) error {
	l.addDisk(label, true)
	err := l.create(label, true, func(f *os.File) error { return scratch.Format(ctx, f, label, size, inodes, wall.UID, wall.UID) })
	return cmp.Or(ctx.Err(), err)
}

func onDisk(label string, path wire.Text) *jail.Source {
	return &jail.Source{Path: wire.Text(boot.MountPoint(label)) + path}
}

func (l *layout) image(ctx context.Context) error {
	path, entries, err := l.imageDisk(ctx)
	if err != nil {
		return err
	}
	for i, e := range entries {
		if e.Source != nil {
			entries[i].Source = onDisk(boot.ImageDisk, e.Path)
		}
	}
	l.wall.Image = append(entries, jailer.EtcFiles()...)
	l.cachedDisk(boot.ImageDisk, path)
	return nil
}

func (l *layout) imageDisk(ctx context.Context) (path string, entries []jail.Entry, err error) {
	if l.in.Plan.Image == wall.HostImage {
		path, err = disk.OfHost(ctx, l.in.Plan.Progress)
		return path, jailer.HostImage(), err
	}
	held, entries, err := l.in.HoldImage(ctx)
	if err == nil {
		path, err = disk.OfImage(ctx, held, l.in.Plan.Progress)
	}
	return path, entries, err
}

func (l *layout) python(ctx context.Context) error {
	plan := l.in.Plan
	if plan.Python == nil {
		return nil
	}
	l.wall.Mounts = append(l.wall.Mounts, jailer.PythonLinks(plan.Python, slices.Concat(plan.Mounts, plan.Python.Mounts))...)
	if len(plan.Python.Mounts) == 0 {
		return nil
	}
	for _, m := range plan.Python.Mounts {
		if !plan.Mounted(m.Guest) {
			l.wall.Mounts = append(l.wall.Mounts, jail.Entry{Path: wire.Text(m.Guest), Source: onDisk(boot.PythonDisk, wire.Text(m.Guest))})
		}
	}
	path, err := disk.OfPython(ctx, plan.Python, plan.Progress)
	l.cachedDisk(boot.PythonDisk, path)
	return err
}

func (l *layout) scratch(ctx context.Context) error {
	plan := l.in.Plan
	l.wall.Scratch = jail.Scratch{Size: plan.Disk, Inodes: plan.Inodes()}
	if l.in.Facts.Duties.Scratch = []string{"/dev/shm"}; plan.ScratchInMemory() {
		return nil
	}
	l.wall.Scratch.Source = onDisk(boot.ScratchDisk, "")
	return l.emptyDisk(ctx, boot.ScratchDisk, plan.Disk, plan.Inodes())
}

func (l *layout) mounts(ctx context.Context) error {
	const block = 4096
	plan := l.in.Plan
	if len(plan.Mounts) == 0 {
		return nil
	}
	var size, entries int64
	for i, m := range plan.Mounts {
		l.copies = append(l.copies, m.Dir)
		l.wall.Mounts = append(l.wall.Mounts, jail.Entry{Path: wire.Text(m.Guest), Source: &jail.Source{Path: wire.Text(boot.CopyPath(i))}, Writable: true})
		_ = filepath.WalkDir(m.Host, func(_ string, entry fs.DirEntry, err error) error {
			if err == nil { // the copy reports what cannot be read
				if info, err := entry.Info(); err == nil {
					size, entries = size+info.Size()+block, entries+1
				}
			}
			return ctx.Err()
		})
	}
	l.in.Facts.Copy(plan.Mounts)
	l.in.Facts.PollMounts(plan.Mounts)
	room := min(copiesGrowth*plan.Disk, plan.Disk+64<<30) + copiesSpare
	return l.emptyDisk(ctx, boot.CopiesDisk, 2*size+room, 2*entries+room/(4*block))
}
