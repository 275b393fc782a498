package review

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sable/sable/internal/base/cleanup"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/safefs"
	"github.com/sable/sable/internal/workspace/discover"
	"github.com/sable/sable/internal/workspace/policy"
	"github.com/sable/sable/internal/workspace/substitute"
)

// View returns the mount that takes the workspace's place under review where there is no gate: a copy,
// which holds nothing hidden. It may follow a Layers whose gate did not start. The caller must use OtherViews too.
func (d *Draft) View(ctx context.Context) (view mounts.Mount, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.set
	if s.View == Gate && d.used && s.hasLayers() {
		return view, errdefs.Unavailablef("the changes of %s need the gate, which this sandbox does not have; apply or discard them, and start again", s.ID())
	}
	if err = d.create(); err == nil && s.View != Copy {
		err = d.build(ctx)
	}
	d.views = nil
	for i, f := range s.Folders {
		if err != nil || !f.Reviewed {
			continue
		}
		var m mounts.Mount
		if m, err = d.describe(i); f.isWorkspace() {
			view = m
		} else {
			d.views = append(d.views, m)
		}
	}
	if err == nil {
		err = save(s.dir, headerFile, &s.header)
	}
	if err != nil {
		return mounts.Mount{}, d.failure(err)
	}
	return view, nil
}

// OtherViews returns, after View, the mounts that take the place of those with the same Guest:
// the git directory of a workspace that is a worktree, which is under review with it.
func (d *Draft) OtherViews() []mounts.Mount {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.views
}

// A copy of more than this is announced.
const slowEntries, slowBytes = 10_000, 256 << 20

// build makes the copies afresh.
func (d *Draft) build(ctx context.Context) error {
	s := d.set
	s.View = ""
	err := errors.Join(cleanup.RemoveTree(s.dir, headerFile), cleanup.RemoveTree(s.dir, layersDir), cleanup.RemoveTree(s.dir, viewDir))
	if err == nil {
		err = s.dir.Mkdir(viewDir, 0o700)
	}
	all := s.openWhatIsLeft()
	defer all.close()
	for i, f := range s.Folders {
		if err == nil && f.Reviewed {
			err = d.copyFolder(ctx, i, all.substitutes())
		}
	}
	if err == nil {
		s.View = Copy
	}
	return err
}

// copyFolder takes the baseline of one folder, and copies it.
func (d *Draft) copyFolder(ctx context.Context, i int, source *substitute.Source) error {
	s, mount := d.set, &d.mounts[i]
	host, err := os.OpenRoot(mount.Host)
	if err != nil {
		return err
	}
	defer host.Close()
	info, err := host.Stat(".")
	if err != nil || !mount.ID.Is(info) {
		return cmp.Or(err, safefs.ErrMoved)
	}
	rules := policy.New(mount.Rules, policy.InRoot{Root: host})
	scan := &scanner{host: newWalker(host, 0), folder: s.Folders[i], number: i, covered: s.Covered, source: source, linked: discover.Walk(host, rules)}
	defer scan.host.Back() //nolint:errcheck // it changes no mode
	base := &node{Entry: Entry{Mode: info.Mode() & keptBits}, place: rules.Root()}
	if err := scan.scan(ctx, base); err != nil {
		return err
	}
	// The code must not start while the host could still write to a file without changing its stamp.
	time.Sleep(time.Until(scan.racyUntil))
	if entries, bytes := base.totals(); entries > slowEntries || bytes > slowBytes {
		fmt.Fprintf(d.progress, "sable: copying %q for review, since the gate cannot run here\n", mount.Host)
	}
	name, baseline := s.copyNames(i)
	if err := s.makeFolder(name, mount.ID); err != nil {
		return err
	}
	files, err := s.dir.OpenRoot(name)
	if err != nil {
		return err
	}
	defer files.Close()
	for _, n := range base.Children {
		if err := scan.copyIn(ctx, files, n); err != nil {
			return err
		}
	}
	return errors.Join(s.dir.Chmod(name, base.Mode|0o700), save(s.dir, baseline, base))
}

// copyNames returns where in the set a folder's copy and its baseline are.
func (h *header) copyNames(i int) (files, baseline string) {
	if h.folders()[i].isWorkspace() {
		return filesDir, baselineFile
	}
	name := viewDir + "/" + strconv.Itoa(i)
	return name, name + ".json"
}

func (s *Set) makeFolder(name string, owner mounts.Identity) error {
	if err := s.dir.Mkdir(name, 0o700); err != nil {
		return err
	}
	return giveTo(s.dir, name, owner.UID, owner.GID)
}

// describe returns the mount that shows a folder's copy, in which there is nothing left to hide.
func (d *Draft) describe(i int) (view mounts.Mount, err error) {
	name, _ := d.set.copyNames(i)
	info, err := d.set.dir.Lstat(name)
	if err != nil {
		return view, err
	}
	view = d.mounts[i]
	view.Host, view.ID = filepath.Join(d.set.dir.Name(), name), mounts.IdentityOf(info)
	view.Rules.Hide, view.Rules.Hidden, view.Rules.Redact = nil, nil, false
	return view, nil
}
