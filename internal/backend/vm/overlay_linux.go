package vm

import (
	"context"
	"os"
	"slices"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/vm/disk"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
	"github.com/sable/sable/internal/protocol/setup/vmmsg"
)

// overlay is image for a writable root. Each read-only disk is one of its layers.
func (l *layout) overlay(ctx context.Context) error {
	add := l.storedLayers
	if l.plan.Image == backend.HostImage && l.plan.Step == nil {
		add = l.hostLayer
	}
	if err := add(ctx); err != nil {
		return err
	}
	l.isolation.Overlay = &setup.Overlay{Source: &setup.Source{Path: vmmsg.Disks}, Compare: l.in.Details.WorkDir != ""}
	// The guest's own program is sudo too.
	l.isolation.Mounts = append(l.isolation.Mounts, setup.Entry{Path: protocol.Runtime + "/sudo", Source: &setup.Source{Path: "/init"}})
	for _, d := range slices.Backward(l.init.Disks) {
		l.isolation.Overlay.Lowers = append(l.isolation.Overlay.Lowers, protocol.Text(d.Label))
	}
	return nil
}

// hostLayer takes the host image's usual disk, which lacks only the links at its top.
func (l *layout) hostLayer(ctx context.Context) error {
	path, entries, err := l.hostDisk(ctx)
	l.isolation.Image = slices.DeleteFunc(entries, func(e setup.Entry) bool { return e.Source != nil })
	l.cachedDisk(vmmsg.ImageDisk, path)
	return err
}

// storedLayers takes the cached disk of a stored image, and writes one more with what a build has added to that.
func (l *layout) storedLayers(ctx context.Context) error {
	store, layers, err := l.in.HoldLayers(ctx)
	if err != nil {
		return err
	}
	base, shared, err := store.AcquireBase(layers)
	if err != nil {
		return err
	}
	if base != nil {
		l.in.AfterDestroy(base.Release)
		path, err := disk.OfBase(ctx, base, l.plan.Progress)
		l.cachedDisk(vmmsg.ImageDisk, path)
		if err != nil || shared == len(layers) {
			return err
		}
	}
	l.addDisk(vmmsg.ChangesDisk, false)
	return l.create(vmmsg.ChangesDisk, false, func(f *os.File) error { return disk.WriteChanges(ctx, f, store, layers, shared) })
}
