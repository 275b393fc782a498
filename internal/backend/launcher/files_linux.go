package launcher

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// DescribeFiles tells the guest what the sandbox's file system holds.
func (in *Instance) DescribeFiles(ctx context.Context, config *setup.Config) error {
	if err := in.describeImage(ctx, config); err != nil {
		return err
	}
	return in.describeOwnFiles(ctx, config)
}

func (in *Instance) describeOwnFiles(ctx context.Context, config *setup.Config) error {
	if err := in.hideImageSockets(config); err != nil {
		return err
	}
	if err := in.describeScratch(ctx, &config.Scratch); err != nil {
		return err
	}
	in.Details.PollMounts(in.Plan.Mounts)
	return in.DescribeMounts(config, in.Plan.Mounts)
}

// DescribeMounts adds the given mounts to config, with the plan's installed software.
func (in *Instance) DescribeMounts(config *setup.Config, all []mounts.Mount) error {
	all = slices.Concat(all, in.Plan.Installed.Mounts)
	config.Mounts = append(config.Mounts, InstalledLinks(in.Plan)...)
	for _, m := range all {
		e := setup.Entry{Path: protocol.Text(m.Guest), Writable: m.Writable, Pins: protocol.Texts(m.Pins)}
		for _, mask := range m.Masks {
			e.Masks = append(e.Masks, setup.Mask{Path: protocol.Text(mask.Path), Hide: mask.Hide})
		}
		var err error
		if e.Source, err = in.source(&m); err == nil && m.Lower != nil {
			e.Lower, err = in.source(m.Lower)
		}
		if err != nil {
			return err
		}
		config.Mounts = append(config.Mounts, e)
	}
	slices.SortStableFunc(config.Mounts, func(a, b setup.Entry) int { return cmp.Compare(a.Path, b.Path) })
	return nil
}

// InstalledLinks lists the symbolic links that lead to the plan's installed software.
func InstalledLinks(plan *backend.Plan) (entries []setup.Entry) {
	for _, link := range slices.Sorted(maps.Keys(plan.Installed.Links)) {
		entries = append(entries, setup.Entry{Path: protocol.Text(link), Link: protocol.Text(plan.Installed.Links[link])})
	}
	return entries
}

// source describes a host tree. A guest with a uid of its own could not reach
// it by path, nor write to it, so root mounts it on the guest's behalf.
func (in *Instance) source(m *mounts.Mount) (*setup.Source, error) {
	source := &setup.Source{Path: protocol.Text(m.Host), Dev: m.ID.Dev, Ino: m.ID.Ino}
	if !in.User.Own {
		return source, nil
	}
	fd, err := in.detach(source, m.Writable)
	if err != nil {
		return nil, err
	}
	if m.Sealed || m.Public {
		return source, nil
	}
	return source, in.User.MapMount(in.Guest, fd, m)
}

// detach mounts the source for the guest, and returns the host's descriptor of that mount.
func (in *Instance) detach(source *setup.Source, writable bool) (int, error) {
	fd, err := source.Detach()
	if err == nil {
		source.FD = in.Pass(os.NewFile(uintptr(fd), string(source.Path)))
		err = setup.Restrict(fd, setup.MountAttributes(writable))
	}
	if err != nil && !errors.Is(err, errdefs.ErrInvalid) {
		return 0, explain(err)
	}
	return fd, err
}
