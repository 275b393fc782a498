package review

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// Draft is a set that sandboxes are still adding to, one at a time.
type Draft struct {
	mu       sync.Mutex
	set      *Set
	mount    mounts.Mount // the host's folder, as checked for the latest sandbox
	base     *node
	progress io.Writer
	used     bool // code may have changed the view
	busy     bool // a sandbox has it
	kept     bool // a Series has it
}

// Begin returns the draft for a planned sandbox with a workspace. hide holds the
// globs that made its masks. The caller must Release it.
func Begin(ctx context.Context, plan *backend.Plan, hide []string) (*Draft, error) {
	i := slices.IndexFunc(plan.Mounts, func(m mounts.Mount) bool { return m.Guest == protocol.Workspace })
	mount := plan.Mounts[i]
	h := newHeader(reviewVersion, plan.ID, plan.Tenant, hide)
	h.Workspace, h.Created, h.Disk = Name(mount.Host), time.Now().UTC(), plan.Disk
	for _, m := range plan.Mounts {
		if rel, beneath := strings.CutPrefix(m.Guest, protocol.Workspace+"/"); beneath {
			h.Covered = append(h.Covered, Name(rel))
		}
	}
	if err := checkApart(&mount, plan.Mounts); err != nil {
		return nil, err
	}
	series, _ := ctx.Value(seriesKey{}).(*Series)
	if d := series.resume(&h, mount); d != nil {
		return d, nil
	}
	store, err := statedir.Dir("changes")
	if err == nil {
		store, err = filepath.EvalSymlinks(store)
	}
	if err != nil {
		return nil, err
	}
	d := &Draft{set: &Set{header: h, id: plan.ID}, mount: mount, progress: plan.Progress, busy: true}
	dir := filepath.Join(store, plan.ID)
	if d.set.running, err = lockfile.Own(filepath.Join(dir, runningLock)); err == nil {
		d.set.dir, err = os.OpenRoot(dir)
	}
	if err != nil {
		d.set.Close()
		return nil, d.failure(err)
	}
	series.keep(d)
	return d, nil
}

// checkApart refuses what would change the folder in spite of the review.
func checkApart(workspace *mounts.Mount, all []mounts.Mount) error {
	if !workspace.Dir {
		return errdefs.Invalidf("{Review} needs a folder, and %q is a file; name its folder with {Workspace}", workspace.Host)
	}
	for _, m := range all {
		if m.Writable && m.Guest != protocol.Workspace && mounts.Overlap(m.Host, workspace.Host) {
			return errdefs.Invalidf("the writable mount of %q would let the code change %q without review; mount it read-only, or leave it out", m.Host, workspace.Host)
		}
	}
	if store, err := storeDir(); err == nil && mounts.Overlap(store, workspace.Host) {
		return errdefs.Invalidf("{Review} keeps the changes in %q, which must lie apart from %q; set SABLE_HOME to another folder", store, workspace.Host)
	}
	return nil
}

func (d *Draft) failure(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return errdefs.Invalidf("cannot make a private view of %q for {Review}: %w; name a narrower folder, or give SABLE_HOME more room", d.mount.Host, err)
}

// Kind is Overlay or Copy, once there is a view. A nil Draft has none.
func (d *Draft) Kind() string {
	if d == nil {
		return ""
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.set.View
}

// Use says that code may run from now on.
func (d *Draft) Use() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used = true
}

// Release is called once the sandbox is gone. It seals the changes, unless a
// Series keeps the draft for another. A nil Draft has nothing to do.
func (d *Draft) Release() error {
	if d == nil {
		return nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.busy = false
	return d.end()
}

func (d *Draft) end() (err error) {
	s := d.set
	if d.busy || d.kept || s.running == nil {
		return nil
	}
	if !d.used {
		err = s.erase()
	} else if err = s.seal(d.base); err == nil && len(s.Changes) == 0 {
		err = s.settle()
	}
	s.Close()
	if err != nil {
		return fmt.Errorf("cannot put the pending changes in order: %w; mend that, and `sable changes ls %s` tries again", err, s.ID())
	}
	return nil
}
