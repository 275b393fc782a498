package launcher

import (
	"context"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/hostfs"
	"github.com/sable/sable/internal/host/image/registry"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

func (in *Instance) describeImage(ctx context.Context, config *setup.Config) (err error) {
	if in.Plan.Image == backend.HostImage {
		config.Image = HostImage()
	} else if config.Image, err = in.storedImage(ctx); err != nil {
		return err
	}
	config.Image = append(config.Image, setup.EtcFiles()...)
	return nil
}

// HostImage lists the entries of the host image.
func HostImage() (entries []setup.Entry) {
	for _, e := range hostfs.Entries() {
		entry := setup.Entry{Path: protocol.Text(e.Path), Link: protocol.Text(e.Link)}
		if e.Source != "" {
			entry.Source = &setup.Source{Path: protocol.Text(e.Source)}
		}
		entries = append(entries, entry)
	}
	return entries
}

// hideImageSockets masks the sockets that are bound in the host image, since a read-only mount does not stop a connection.
func (in *Instance) hideImageSockets(config *setup.Config) error {
	if in.Plan.Image != backend.HostImage {
		return nil
	}
	entries := config.Image
	if in.forkServer != nil { // which has laid the image down
		entries = HostImage()
	}
	sockets, err := mounts.BoundSockets()
	for _, e := range entries {
		if e.Source == nil {
			continue
		}
		for _, socket := range sockets.Beneath(string(e.Source.Path)) {
			config.Image = append(config.Image, setup.Entry{Path: e.Path, Masks: []setup.Mask{{Path: protocol.Text(socket), Hide: true}}})
		}
	}
	return err
}

// HoldImage keeps the plan's OCI image for as long as the sandbox lives, and lists each top entry of its root.
func (in *Instance) HoldImage(ctx context.Context) (held *image.Ref, entries []setup.Entry, err error) {
	if held, err = registry.ForSandbox(ctx, in.Plan.Image, in.Plan.Progress); err != nil {
		return nil, nil, err
	}
	in.undo, in.Details.Env = append(in.undo, held.Release), held.Env
	in.Details.ImageID = held.Digest
	in.Details.ImageReplaced = func(context.Context) bool { return storedDigest(in.Plan.Image) != in.Details.ImageID }
	entries, err = setup.ImageAt(held.Root)
	return held, entries, err
}

// storedDigest returns "" if the store has no such image now.
func storedDigest(ref string) string {
	store, err := image.Default()
	if err != nil {
		return ""
	}
	held, err := store.Acquire(ref)
	if err != nil {
		return ""
	}
	defer held.Release()
	return held.Digest
}

func (in *Instance) storedImage(ctx context.Context) ([]setup.Entry, error) {
	_, entries, err := in.HoldImage(ctx)
	for _, entry := range entries {
		if err == nil && entry.Source != nil && in.User.Own {
			_, err = in.detach(entry.Source, false)
		}
	}
	return entries, err
}
