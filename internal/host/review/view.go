package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/safefs"
)

// View returns the mount that takes the workspace's place: a copy, or perhaps an
// overlay if that is allowed. The host's folder is never the Host of what it returns.
func (d *Draft) View(ctx context.Context, overlay bool) (mounts.Mount, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.set
	if s.View == Overlay && !overlay && d.used {
		return d.mount, errdefs.Unavailablef("the changes of %s are in an overlay, which this sandbox cannot mount; apply or discard them, and start again", s.ID())
	}
	if s.View == "" || s.View == Overlay && !overlay {
		err := d.build(ctx, overlay)
		if errors.Is(err, errNoOverlay) {
			err = d.build(ctx, false)
		}
		if err != nil {
			return d.mount, d.failure(err)
		}
	}
	view, err := d.describe()
	if err == nil {
		err = save(s.dir, headerFile, &s.header)
	}
	if err != nil {
		return d.mount, d.failure(err)
	}
	return view, nil
}

// A copy of more than this is announced.
const slowEntries, slowBytes = 10_000, 256 << 20

var errNoOverlay = errors.New("an overlay would not show the folder as it is")

// build takes the baseline, and makes the view afresh.
func (d *Draft) build(ctx context.Context, overlay bool) error {
	s, owner := d.set, d.mount.ID
	s.View = ""
	if err := cleanup.RemoveTree(s.dir, headerFile); err != nil {
		return err
	}
	host, err := os.OpenRoot(d.mount.Host)
	if err != nil {
		return err
	}
	defer host.Close()
	info, err := host.Stat(".")
	if err != nil || !owner.Is(info) {
		return cmp.Or(err, safefs.ErrMoved)
	}
	scan := &scanner{host: newWalker(host, 0), owner: owner, masks: map[string]mounts.Mask{}, covered: s.Covered}
	defer scan.host.Back() //nolint:errcheck // it changes no mode
	for _, mask := range d.mount.Masks {
		scan.masks[mask.Path] = mask
	}
	d.base = &node{Entry: Entry{Mode: info.Mode() & keptBits}}
	if err := scan.scan(ctx, d.base, "."); err != nil {
		return err
	}
	// The code must not start while the host could still write to a file without changing its stamp.
	time.Sleep(time.Until(scan.racyUntil))

	// A sandbox has one user and group, and its overlay could not copy up another's files.
	foreign := scan.mixed || os.Geteuid() != 0 && (owner.UID != os.Geteuid() || owner.GID != os.Getegid())
	overlay = overlay && !foreign && !mounts.HasSubmounts(d.mount.Host)
	for _, dir := range []string{viewDir, filesDir} {
		if err := s.makeFolder(dir, owner); err != nil {
			return err
		}
	}
	files, err := s.dir.OpenRoot(filesDir)
	if err != nil {
		return err
	}
	defer files.Close()
	kind, copied := Copy, d.base.Children
	if overlay {
		kind, copied = Overlay, chooseEarly(d.base)
		if probe, err := s.dir.OpenRoot(viewDir); err != nil || errors.Join(markOpaque(probe), probe.Close()) != nil {
			return errNoOverlay
		}
	} else if entries, bytes := d.base.totals(); entries > slowEntries || bytes > slowBytes {
		fmt.Fprintf(d.progress, "sable: copying %q for review, since it cannot have an overlay here\n", d.mount.Host)
	}
	for _, n := range copied {
		if err := scan.copyIn(ctx, files, n, string(n.Name), overlay); err != nil {
			return err
		}
	}
	if err := errors.Join(s.dir.Chmod(filesDir, d.base.Mode|0o700), save(s.dir, baselineFile, d.base)); err != nil {
		return err
	}
	s.View = kind
	return nil
}

// makeFolder makes an empty folder in the set, in place of any that it has.
func (s *Set) makeFolder(name string, owner mounts.Identity) error {
	if err := cleanup.RemoveTree(s.dir, name); err != nil {
		return err
	}
	if err := s.dir.Mkdir(name, 0o700); err != nil {
		return err
	}
	return giveTo(s.dir, name, owner.UID, owner.GID)
}

// describe returns the mount that shows the view, with the masks of the host's folder.
func (d *Draft) describe() (view mounts.Mount, err error) {
	s, source := d.set, filesDir
	view = d.mount
	if s.View == Overlay {
		source, view.Lower = viewDir, &mounts.Mount{Request: mounts.Request{Host: d.mount.Host}, Dir: true, ID: d.mount.ID}
		if err := s.makeFolder(workDir, view.ID); err != nil {
			return view, err
		}
	}
	info, err := s.dir.Lstat(source)
	if err != nil {
		return view, err
	}
	view.Host, view.ID = filepath.Join(s.dir.Name(), source), mounts.IdentityOf(info)

	// An earlier sandbox may have moved a stand-in, or put a link on the way to it.
	files, err := s.openView(true)
	if err != nil {
		return view, err
	}
	defer files.close()
	shown := func(rel string) (isDir, ok bool) {
		at, err := files.find(Name(rel))
		switch {
		case err == nil && at.info != nil:
			return at.info.IsDir(), at.info.Mode()&fs.ModeDevice == 0
		case errors.Is(err, errNotFolder):
			return false, false
		}
		return false, s.View == Overlay
	}
	view.Masks = nil
	for _, mask := range d.mount.Masks {
		if isDir, ok := shown(mask.Path); ok {
			mask.Dir = isDir || mask.Dir && s.View == Overlay
			view.Masks = append(view.Masks, mask)
		}
	}
	view.Pins = slices.DeleteFunc(slices.Clone(view.Pins), func(pin string) bool {
		return !slices.ContainsFunc(view.Masks, func(mask mounts.Mask) bool { return slashpath.Within(path.Dir(mask.Path), pin) })
	})
	return view, nil
}
