package launcher

import (
	"context"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/hostfs"
	"github.com/sable/sable/internal/host/image/registry"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

func (in *Instance) describeImage(ctx context.Context, config *setup.Config) (err error) {
	if in.Plan.WritableRoot {
		return in.describeOverlay(ctx, config)
	}
	if in.Plan.Image == backend.HostImage {
		config.Image, err = in.HostImage(ctx)
		return err
	}
	return in.describeStoredImage(ctx, config)
}

// HostCache returns the place in SABLE_HOME for the host image's /etc.
func HostCache() (hostfs.Cache, error) {
	dir, err := statedir.Dir("host")
	return hostfs.Cache{Dir: dir}, err
}

// hostCache is HostCache, but root's processes share one copy whatever their SABLE_HOME.
func (in *Instance) hostCache() (hostfs.Cache, error) {
	if in.User.Own && (!in.Plan.WritableRoot || memoryHoldsLayers()) { // an older kernel cannot map the ids of /run either
		return hostfs.Cache{Dir: statedir.RootRuntime}, nil
	}
	return HostCache()
}

// HoldHostImage keeps the host image for as long as the sandbox lives.
func (in *Instance) HoldHostImage(ctx context.Context, cache hostfs.Cache) (*hostfs.Image, error) {
	held, err := cache.Open(ctx)
	if err != nil {
		return nil, err
	}
	in.undo, in.Details.ImageReplaced = append(in.undo, held.Release), held.Outdated
	in.Details.Env = append(in.Details.Env, "PATH="+hostfs.SearchPath(protocol.UsualPath))
	return held, nil
}

// HostImageInPlace is HoldHostImage for a sandbox that has no root folder of its own.
func (in *Instance) HostImageInPlace(ctx context.Context) (*hostfs.Image, error) {
	cache, err := in.hostCache()
	if err != nil {
		return nil, err
	}
	cache.InPlace = true
	return in.HoldHostImage(ctx, cache)
}

// HostImage is HoldHostImage for a guest that mounts the image, and lists its entries.
func (in *Instance) HostImage(ctx context.Context) ([]setup.Entry, error) {
	cache, err := in.hostCache()
	if err != nil {
		return nil, err
	}
	held, err := in.HoldHostImage(ctx, cache)
	if err != nil {
		return nil, err
	}
	entries := HostEntries(held.Entries())
	for _, e := range entries {
		if e.Path == "/etc" && in.User.Own { // the cache is closed to that user
			_, err = in.detach(e.Source, false)
		}
	}
	return entries, err
}

// HostEntries puts parts of the host image as the guest takes them.
func HostEntries(parts []hostfs.Entry) (entries []setup.Entry) {
	for _, e := range parts {
		entry := setup.Entry{Path: protocol.Text(e.Path), Link: protocol.Text(e.Link)}
		if e.Source != "" {
			entry.Source = &setup.Source{Path: protocol.Text(e.Source)}
		}
		for _, name := range e.Hidden {
			entry.Masks = append(entry.Masks, setup.Mask{Path: protocol.Text(name), Hide: true})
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
	sockets, err := mounts.BoundSockets()
	for _, e := range hostfs.System() {
		if e.Source == "" {
			continue
		}
		for _, socket := range sockets.Beneath(e.Source) {
			config.Image = append(config.Image, setup.Entry{Path: protocol.Text(e.Path), Masks: []setup.Mask{{Path: protocol.Text(socket), Hide: true}}})
		}
	}
	return err
}

// HoldImage keeps the plan's OCI image for as long as the sandbox lives, and lists each top entry of its root unless that is writable.
func (in *Instance) HoldImage(ctx context.Context) (held *image.Ref, entries []setup.Entry, err error) {
	if held, err = registry.ForSandbox(ctx, in.Plan.Image, in.Plan.Progress); err != nil {
		return nil, nil, err
	}
	in.undo, in.Details.Env = append(in.undo, held.Release), held.Env
	in.Details.ImageID, in.Details.ImageFolders = held.ID(), held.Folders()
	in.Details.ImageReplaced = func(context.Context) bool { return storedID(in.Plan.Image) != in.Details.ImageID }
	if in.Plan.WritableRoot { // it is made of the layers
		return held, nil, nil
	}
	done := in.sayIfSlow("Preparing " + in.Plan.Image + ", which is done only once")
	err = held.EnsureRoot(ctx)
	done()
	if err != nil {
		return nil, nil, err
	}
	entries, err = setup.ImageAt(held.Root)
	return held, entries, err
}

// storedID returns "" if the store has no such image now.
func storedID(ref string) string {
	store, err := image.Default()
	if err != nil {
		return ""
	}
	held, err := store.Acquire(ref)
	if err != nil {
		return ""
	}
	defer held.Release()
	return held.ID()
}

func (in *Instance) describeStoredImage(ctx context.Context, config *setup.Config) error {
	held, entries, err := in.HoldImage(ctx)
	if err != nil {
		return err
	}
	config.Image = append(entries, setup.EtcFiles()...)
	if !in.User.Own { // the guest has all the rights of the store's owner
		return nil
	}
	for _, entry := range entries {
		if entry.Source == nil {
			continue
		}
		if _, err := in.detach(entry.Source, false); err != nil {
			return err
		}
	}
	config.Listings, err = in.Listings(ctx, held)
	return err
}

// Listings lists each folder of an image that can only be entered, and is on the way to one of
// the plan's mounts or links. To add a name to a folder, the guest must know the others.
func (in *Instance) Listings(ctx context.Context, held *image.Ref) (listings []setup.Listing, err error) {
	places := slices.Collect(maps.Keys(in.Plan.Installed.Links))
	for _, m := range slices.Concat(in.Plan.Mounts, in.Plan.Installed.Mounts) {
		places = append(places, m.Guest, m.Alias)
	}
	names := map[string][]protocol.Text{}
	for _, place := range places {
		dir := "/"
		for name := range strings.SplitSeq(path.Dir(path.Join("/", place))[1:], "/") {
			dir = path.Join(dir, name)
			if info, err := os.Lstat(held.Root + dir); err != nil || !info.IsDir() { // a link would lead out of the root
				break
			} else if info.Mode().Perm() == 0o111 {
				names[dir] = []protocol.Text{}
			}
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	files, err := held.Files(ctx)
	for _, f := range files {
		if dir := path.Dir(f.Path); names[dir] != nil {
			names[dir] = append(names[dir], protocol.Text(path.Base(f.Path)))
		}
	}
	for dir, inside := range names {
		listings = append(listings, setup.Listing{Path: protocol.Text(dir), Names: inside})
	}
	return listings, err
}
