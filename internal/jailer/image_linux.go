package jailer

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/hostimage"
	"github.com/sable/sable/internal/image"
	"github.com/sable/sable/internal/image/registry"
	"github.com/sable/sable/internal/jail"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// ownDirs are the top folders that the sandbox has its own of.
var ownDirs = []string{"proc", "sys", "dev", "tmp", "workspace", "sable"}

func (in *Instance) describeImage(ctx context.Context, config *jail.Config) (err error) {
	if in.Plan.Image == wall.HostImage {
		config.Image = HostImage()
	} else if config.Image, err = in.storedImage(ctx); err != nil {
		return err
	}
	config.Image = append(config.Image, EtcFiles()...)
	return nil
}

// EtcFiles lists the entries that go over any image's /etc.
func EtcFiles() (entries []jail.Entry) {
	for name, content := range wall.EtcFiles(wall.UID, wall.UID) {
		entries = append(entries, jail.Entry{Path: wire.Text("/etc/" + name), Content: content})
	}
	return entries
}

// HostImage lists the entries of the host image.
func HostImage() (entries []jail.Entry) {
	for _, e := range hostimage.Entries() {
		entry := jail.Entry{Path: wire.Text(e.Path), Link: wire.Text(e.Link)}
		if e.Source != "" {
			entry.Source = &jail.Source{Path: wire.Text(e.Source)}
		}
		entries = append(entries, entry)
	}
	return entries
}

// HoldImage keeps the plan's OCI image for as long as the sandbox lives, and lists each top entry of its root.
func (in *Instance) HoldImage(ctx context.Context) (held *image.Lease, entries []jail.Entry, err error) {
	if held, err = registry.ForSandbox(ctx, in.Plan.Image, in.Plan.Progress); err != nil {
		return nil, nil, err
	}
	in.undo, in.Facts.Env = append(in.undo, held.Release), held.Env
	in.Facts.ImageID = held.Digest
	top, err := os.ReadDir(held.Root)
	for ; err == nil && len(top) > 0; top = top[1:] {
		name := top[0].Name()
		entry, source := jail.Entry{Path: wire.Text("/" + name)}, filepath.Join(held.Root, name)
		switch {
		case slices.Contains(ownDirs, name):
			continue
		case top[0].Type()&fs.ModeSymlink != 0:
			source, err = os.Readlink(source)
			entry.Link = wire.Text(source)
		default:
			entry.Source = &jail.Source{Path: wire.Text(source)}
		}
		entries = append(entries, entry)
	}
	return held, entries, err
}

func (in *Instance) storedImage(ctx context.Context) ([]jail.Entry, error) {
	_, entries, err := in.HoldImage(ctx)
	for _, entry := range entries {
		if err == nil && entry.Source != nil && in.User.Own {
			_, err = in.detach(entry.Source, false)
		}
	}
	return entries, err
}
