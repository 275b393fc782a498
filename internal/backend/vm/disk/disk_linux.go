// Package disk turns what a sandbox may only read into cached disks for VMs.
package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/backend/vm/cache"
	"github.com/sable/sable/internal/backend/vm/ext4"
	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/hostfs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

// format starts the name of every disk, and changes with what one holds or how.
const format = "disk-1"

// recipe describes one disk.
type recipe struct {
	what, label string
	trees       []tree
	watched     bool       // any change to the trees makes the disk stale
	listed      *image.Ref // unless nil, it lists the files, and the trees are not scanned
	faithful    bool       // those are as a writable root has them
}

// OfImage returns the path of a stored image's disk, which goes when the image does.
func OfImage(ctx context.Context, held *image.Ref, progress io.Writer) (string, error) {
	r := recipe{what: "the image " + held.Name, label: vmmsg.ImageDisk, trees: []tree{{Path: "/", Source: held.Root}}}
	if held.Format > 1 {
		r.listed = held
	}
	return r.ensure(ctx, held.Beside(format), progress)
}

// OfHost returns the path of a disk with the host image as it is now. It has only what anyone may read.
func OfHost(ctx context.Context, entries []hostfs.Entry, progress io.Writer) (string, error) {
	r := recipe{what: "the host image", label: vmmsg.ImageDisk, watched: true}
	for _, e := range entries {
		if e.Source != "" {
			r.trees = append(r.trees, tree{Path: e.Path, Source: e.Source, Public: true, Hidden: e.Hidden})
		}
	}
	return r.ensureOfHost(ctx, format+"-host", progress)
}

// OfInstalled returns the path of a disk with the folders of a Python environment and of toolchains as they are now, each at its guest path.
func OfInstalled(ctx context.Context, installed []mounts.Mount, progress io.Writer) (string, error) {
	r := recipe{what: "the software in " + installed[0].Host, label: vmmsg.PythonDisk, watched: true}
	var folders []string
	for _, m := range installed {
		t := tree{Path: m.Guest, Source: m.Host, ID: m.ID}
		for _, mask := range m.Masks {
			t.Hidden = append(t.Hidden, mask.Path)
		}
		r.trees, folders = append(r.trees, t), append(folders, m.Host)
	}
	return r.ensureOfHost(ctx, cache.Name(format+"-python", folders), progress)
}

func (r *recipe) ensureOfHost(ctx context.Context, name string, progress io.Writer) (string, error) {
	dir, err := cache.Folder(cache.HostDisks)
	if err != nil {
		return "", err
	}
	defer cache.Prune(dir)
	return r.ensure(ctx, filepath.Join(dir, name), progress)
}

// ensure starts again if the sources change under it, as they do while packages are upgraded.
func (r *recipe) ensure(ctx context.Context, path string, progress io.Writer) (_ string, err error) {
	const attempts = 3
	for range attempts {
		err = cache.Ensure(ctx, path, r.fresh, func(f *os.File) error { return r.build(ctx, f, progress) })
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, ext4.ErrChanged) {
			break
		}
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, errdefs.ErrInvalid) {
		err = errdefs.Unavailablef("cannot make a disk of %s: %v; try again if it was changing, or else free some room in SABLE_HOME or choose a smaller {Image}", r.what, err)
	}
	return path, err
}

func (r *recipe) build(ctx context.Context, f *os.File, progress io.Writer) error {
	s := newScanner(ctx, r)
	defer s.close()
	root, err := s.scan()
	if err != nil {
		return err
	}
	fmt.Fprintf(progress, "sable: making a disk of %s (%s), which later runs reuse\n", r.what, bytesize.Format(s.bytes))
	size, err := ext4.Write(ctx, f, root, r.label)
	if err != nil {
		return err
	}
	return s.stamps.write(f, size)
}
