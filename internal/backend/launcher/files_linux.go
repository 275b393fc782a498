package launcher

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher/scratch"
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
	if err := in.describeScratch(ctx, config); err != nil {
		return err
	}
	return in.DescribeMounts(ctx, config, in.Plan.Mounts)
}

// DescribeMounts adds the given mounts to config, with the plan's installed software. Each is gated, copied or bound.
func (in *Instance) DescribeMounts(ctx context.Context, config *setup.Config, planned []mounts.Mount) error {
	planned = in.withoutBoundCaches(planned)
	all := slices.Concat(planned, in.Plan.Installed.Mounts)
	entries := make([]setup.Entry, len(all))
	var taken []string
	var gated, copied, polled []mounts.Mount
	var gatedSources []*setup.Source
	for i, m := range all {
		e := &entries[i]
		*e, taken = setup.Entry{Path: protocol.Text(m.Guest), Writable: m.Writable, Source: &setup.Source{}}, append(taken, m.Guest)
		var err error
		switch {
		case i < len(planned) && in.Plan.Gate != nil && backend.NeedsGate(&m):
			gated, gatedSources = append(gated, m), append(gatedSources, e.Source)
			in.Details.BackendConfig.Gated = append(in.Details.BackendConfig.Gated, e.Path)
		case i < len(planned) && (needsCopy(&m) || in.Plan.WritableRoot && m.Writable):
			e.Writable, copied, polled = true, append(copied, m), append(polled, m)
			e.Source, err = in.placeForCopy(len(copied), m.Dir)
		default:
			if i < len(planned) {
				polled = append(polled, m)
			}
			for _, mask := range m.Masks {
				e.Masks = append(e.Masks, setup.Mask{Path: protocol.Text(mask.Path), Hide: true})
			}
			if in.gatesPrivate(&m) {
				m.Rules.Plain = true
				gated, gatedSources = append(gated, m), append(gatedSources, e.Source)
			} else {
				e.Source, err = in.source(&m)
			}
		}
		if err != nil {
			return err
		}
		if m.Alias != "" && m.Alias != m.Guest {
			config.Mounts = append(config.Mounts, setup.Entry{Path: protocol.Text(m.Alias), Same: e.Path})
			in.Details.BackendConfig.Alias = protocol.Text(m.Alias)
		}
	}
	if len(copied) > 0 {
		in.Details.Copy(copied)
	}
	in.Details.PollMounts(polled)
	config.Mounts = slices.Concat(config.Mounts, entries, InstalledLinks(in.Plan))
	// Parents come first, and the workspace before the alias that shows all of it.
	slices.SortStableFunc(config.Mounts, func(a, b setup.Entry) int {
		late := func(e setup.Entry) int {
			return len(strings.TrimPrefix(string(e.Path), protocol.Workspace)) - len(e.Path)
		}
		return cmp.Or(cmp.Compare(late(a), late(b)), cmp.Compare(a.Path, b.Path))
	})
	if len(gated) == 0 {
		return nil
	}
	sources, err := in.startGate(ctx, gated, taken)
	for i, source := range sources {
		*gatedSources[i] = source
	}
	return err
}

// withoutBoundCaches leaves a project's caches out of a writable root that has no gate. Bound, they would get
// the sandbox's owners and set-id files, and they are too large to copy.
func (in *Instance) withoutBoundCaches(planned []mounts.Mount) []mounts.Mount {
	if !in.Plan.WritableRoot || in.Plan.Gate != nil || in.Plan.Step != nil {
		return planned
	}
	return slices.DeleteFunc(slices.Clone(planned), func(m mounts.Mount) bool {
		if m.Own {
			in.Details.LeftOut = append(in.Details.LeftOut, m.Guest)
		}
		return m.Own
	})
}

// gatesPrivate reports whether a writable root has a gate serve a read-only mount that is otherwise bound. A bind
// could not show it as the default user's, and only its owner may read it.
func (in *Instance) gatesPrivate(m *mounts.Mount) bool {
	needed := func(m mounts.Mount) bool { return backend.NeedsGate(&m) }
	if !in.Plan.WritableRoot || m.Sealed || m.Public || in.Plan.Gate == nil && (slices.ContainsFunc(in.Plan.Mounts, needed) || !backend.CanGate()) {
		return false
	}
	info, err := os.Stat(m.Host)
	return err == nil && info.Mode()&0o004 == 0
}

// needsCopy reports whether a mount is copied where there is no gate. A bind could neither hide nor undo.
func needsCopy(m *mounts.Mount) bool {
	return backend.NeedsGate(m) && !m.Own && (m.Writable || m.MayHide() || m.HoldsEndpoints())
}

// placeForCopy makes the empty folder or file into which the nth copied mount goes.
func (in *Instance) placeForCopy(n int, dir bool) (source *setup.Source, err error) {
	if n == 1 {
		if in.copies, err = scratch.Folder(in.Cleanup, in.Plan.ID+"-copies", in.User.UID, in.User.GID); err != nil {
			return nil, err
		}
	}
	place := in.copies + "/" + strconv.Itoa(n)
	if dir {
		err = os.Mkdir(place, 0o755)
	} else {
		err = os.WriteFile(place, nil, 0o600)
	}
	uid, gid := in.User.Code()
	if err := errors.Join(err, os.Chown(place, uid, gid)); err != nil {
		return nil, errdefs.Unavailablef("cannot make room for a copy of a host folder: %w; free some, or set SABLE_HOME to another folder", err)
	}
	source = &setup.Source{Path: protocol.Text(place)}
	if in.User.Own {
		_, err = in.detach(source, true)
	}
	return source, err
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
