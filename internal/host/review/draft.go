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

// Draft is a set that sandboxes are still adding to, one at a time. Nothing of it is on the disk before Layers or View is called.
type Draft struct {
	mu       sync.Mutex
	set      *Set
	review   bool
	mounts   []mounts.Mount // one for each of the set's folders, as checked for the latest sandbox
	views    []mounts.Mount // of the folders under review but the workspace
	progress io.Writer
	used     bool // code may have changed the view
	busy     bool // a sandbox has it
	kept     bool // a Series has it
}

// Begin returns the draft for a planned sandbox with writable mounts. Under review
// one of them is the workspace. The caller must Release it.
func Begin(ctx context.Context, plan *backend.Plan, review bool) (*Draft, error) {
	d := &Draft{set: &Set{header: newHeader(plan.ID, plan.Tenant), id: plan.ID}, review: review, progress: plan.Progress, busy: true}
	h := &d.set.header
	h.Created, h.Disk = time.Now().UTC(), plan.Disk
	for _, m := range plan.Written() {
		f := FolderOf(&m)
		f.Reviewed = review && (m.Guest == protocol.Workspace || m.Rules.Worktree != "")
		h.Folders, d.mounts = append(h.Folders, f), append(d.mounts, m)
		if h.Workspace == "" || m.Guest == protocol.Workspace {
			h.Workspace = f.Host
		}
		for _, other := range plan.Mounts {
			if rel, beneath := strings.CutPrefix(other.Guest, m.Guest+"/"); beneath {
				h.Covered = append(h.Covered, f.Path(rel))
			}
		}
	}
	if review {
		if err := checkApart(h.Folders); err != nil {
			return nil, err
		}
	}
	series, _ := ctx.Value(seriesKey{}).(*Series)
	if earlier := series.resume(d); earlier != nil {
		return earlier, nil
	}
	series.keep(d)
	return d, nil
}

// checkApart refuses what would change a folder in spite of the review.
func checkApart(all []Folder) error {
	switch i := slices.IndexFunc(all, func(f Folder) bool { return f.Guest == protocol.Workspace }); {
	case i < 0:
		return errdefs.Invalidf("{Review} has no folder to keep changes from; add {Workspace} DIR")
	case all[i].File:
		return errdefs.Invalidf("{Review} needs a folder, and %q is a file; name its folder with {Workspace}", all[i].Host)
	}
	for _, f := range all {
		if !f.Reviewed {
			continue
		}
		for _, other := range all {
			if !other.Reviewed && mounts.Overlap(string(other.Host), string(f.Host)) {
				return errdefs.Invalidf("the writable mount of %q would let the code change %q without review; mount it read-only, or leave it out", other.Host, f.Host)
			}
		}
		if store, err := storeDir(); err == nil && mounts.Overlap(store, string(f.Host)) {
			return errdefs.Invalidf("{Review} keeps the changes in %q, which must lie apart from %q; set SABLE_HOME to another folder", store, f.Host)
		}
	}
	return nil
}

// create makes the set's folder and owns it, unless that has been done.
func (d *Draft) create() error {
	s := d.set
	if s.running != nil {
		return nil
	}
	store, err := statedir.Dir("changes")
	if err == nil {
		store, err = filepath.EvalSymlinks(store)
	}
	if err != nil {
		return err
	}
	dir := filepath.Join(store, s.id)
	if s.running, err = lockfile.Own(filepath.Join(dir, runningLock)); err == nil {
		s.dir, err = os.OpenRoot(dir)
	}
	if err != nil {
		s.Close()
	}
	return err
}

func (d *Draft) failure(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return errdefs.Invalidf("cannot make a private view of %q for {Review}: %w; name a narrower folder, or give SABLE_HOME more room", d.set.Workspace, err)
}

// Kind is Gate or Copy under review, once there is a view. Otherwise, and for a nil Draft, it is empty.
func (d *Draft) Kind() string {
	if d == nil || !d.review {
		return ""
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.set.View
}

// Use says that code may run from now on. A nil Draft has nothing to do.
func (d *Draft) Use() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.used = true
}

// Reset removes what Layers has made for a gate that could not start. A nil Draft has nothing to do.
func (d *Draft) Reset() {
	if d == nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.set; !d.used && s.running != nil {
		_ = s.eraseUnsynced() // a later listing sweeps what stays
		s.Close()
		s.View = ""
	}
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
	switch {
	case !d.used:
		err = s.eraseUnsynced()
	case s.View == Gate && !s.gateEnded(): // the next look seals it
	default:
		if s.View != Gate || s.hasLayers() {
			err = s.seal()
		}
		if err != nil || len(s.Changes) > 0 {
			break
		}
		if d.review {
			s.markSettled()
		}
		if s.View == Gate && !s.hasLayers() {
			err = s.eraseUnsynced()
		} else {
			err = s.erase()
		}
	}
	s.Close()
	if err != nil {
		return fmt.Errorf("cannot put the pending changes in order: %w; mend that, and `sable changes ls %s` tries again", err, s.ID())
	}
	return nil
}
