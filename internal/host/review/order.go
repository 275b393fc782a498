package review

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/host/safefs"
)

// order carries out changes so that every content is on the host at every step:
//
//  1. Entries with new names are made.
//  2. Entries that need a name which is in use are staged under temporary names.
//  3. Now it is known what could not be written. What may have been moved there is held; see hold.go.
//  4. Only then are old entries replaced and removed.
type order struct {
	*applier
	holder
	ctx context.Context

	// reused maps each name that must be cleared before it is used again, and each name beneath
	// one, to the topmost such name. All are in lower case.
	reused map[string]string
	groups map[string][]*Change // the changes to reused names, by that topmost name
	tried  map[*Change]bool     // in step 2
}

// run carries out those of changes that are not refused yet. Git's own go first; see git.go.
func (a *applier) run(ctx context.Context, changes []*Change) {
	changes = a.runGit(ctx, changes)
	o := &order{applier: a, ctx: ctx, tried: map[*Change]bool{}}
	o.findReused(changes)
	o.index(changes)

	for _, c := range changes {
		if c.Old == nil && !o.isReused(c) {
			o.tried[c] = true
			o.add(c)
		}
	}
	for _, c := range changes {
		o.ready(c)
	}
	o.checkGroups()
	o.holdAll(changes)
	o.commit(changes)
	o.sweep()
}

// findReused finds the names that must be cleared before they are used again: for
// another kind of entry, or in another case where the host ignores that.
func (o *order) findReused(changes []*Change) {
	o.reused, o.groups = map[string]string{}, map[string][]*Change{}
	cleared := map[string]bool{}
	for _, c := range changes {
		if c.clears() {
			cleared[lower(c.Path)] = true
		}
	}
	for _, c := range changes {
		if name := lower(c.Path); c.New != nil && cleared[name] {
			if _, err := o.host.find(c.Path); c.clears() || errors.Is(err, errSpelling) {
				o.reused[name] = name
			}
		}
	}
	for _, c := range changes {
		name := lower(c.Path)
		if top, beneath := o.reused[path.Dir(name)]; beneath {
			o.reused[name] = top
		}
		if top, ok := o.reused[name]; ok {
			o.groups[top] = append(o.groups[top], c)
		}
	}
}

func lower(p Name) string { return strings.ToLower(string(p)) }

func (o *order) isReused(c *Change) bool { return o.reused[lower(c.Path)] != "" }

// open reports whether c is neither carried out nor refused.
func (a *applier) open(c *Change) bool {
	_, applied := a.applied[c]
	return !applied && a.refused[c] == nil
}

// attempt takes a step unless the apply has been interrupted, and refuses c if that fails.
func (o *order) attempt(c *Change, step func() error) {
	if !o.open(c) {
		return
	}
	err := ErrInterrupted
	if o.ctx.Err() == nil {
		err = step()
	}
	if errors.Is(err, ErrConflict) && o.beside && c.New != nil && !c.New.isDir() && !c.Beside {
		c.Beside = o.placeBeside(c) == nil
	}
	if err != nil {
		o.refuse(c, safefs.Bare(err))
	}
}

// add is step 1.
func (o *order) add(c *Change) {
	o.attempt(c, func() error { return o.step(c, o.place) })
}

// ready is step 2. It also finds out whether an entry that is to be removed is still as the code found it.
func (o *order) ready(c *Change) {
	if o.tried[c] || !o.open(c) || c.Old.isDir() && c.New.isDir() {
		return
	}
	o.tried[c] = true
	// After an interruption the changes that are ready go ahead, and c may only if those that write its old content do.
	for _, writer := range o.takeWriters(c) {
		o.ready(writer)
	}
	check := func() error {
		err := o.step(c, func(c *Change, at dirEntry) error {
			o.removesOld[c] = at.info != nil
			return o.stageAbove(c, at.info)
		})
		if c.Old == nil && o.isReused(c) && (absent(err) || errors.Is(err, errNoFolder)) {
			return o.stageAbove(c, nil) // what stands in its path is removed in step 4
		}
		return err
	}
	if c.New != nil {
		o.attempt(c, check)
	} else if err := check(); err != nil {
		o.refuse(c, safefs.Bare(err))
	}
}

// stageAbove stages c's file or link in the nearest folder that stays.
func (o *order) stageAbove(c *Change, old fs.FileInfo) error {
	if c.New == nil || c.New.isDir() {
		return nil
	}
	in := o.folderOf(c)
	for dir := path.Dir(lower(c.Path)); o.reused[dir] != "" && in.rel != "."; dir = path.Dir(dir) {
		in.rel = path.Dir(in.rel)
	}
	return o.stage(c, in, old)
}

// checkGroups refuses to start on a folder whose name is reused, if it holds something which is not to be removed.
func (o *order) checkGroups() {
	for _, group := range o.groups {
		leaving := map[Name]bool{}
		for _, c := range group {
			leaving[c.Path] = leaving[c.Path] || c.clears()
		}
		for _, c := range group {
			if !o.removesOld[c] || !c.Old.isDir() || !o.open(c) {
				continue
			}
			w, rel := o.host.walker(c.Path)
			dir, err := w.To(rel)
			var names []string
			if err == nil {
				names, err = namesIn(dir)
			}
			if slices.ContainsFunc(names, func(name string) bool { return !leaving[c.Path+"/"+Name(name)] }) {
				err = ErrNotEmpty
			}
			if err != nil {
				o.refuse(c, safefs.Bare(err))
			}
		}
	}
}

// commit is step 4. Up to the plain deletions it heeds no interruption: renames
// are quick, and stopping between two could leave a file under its temporary name.
func (o *order) commit(changes []*Change) {
	destroys := slices.ContainsFunc(changes, func(c *Change) bool { return o.removesOld[c] && o.open(c) })
	if destroys {
		// A power cut must not find the old entry gone and the new one unwritten.
		if err := o.sync(); err != nil {
			for _, c := range changes {
				if o.open(c) {
					o.refuse(c, safefs.Bare(err))
				}
			}
		}
	}
	var ready []*Change
	for c := range o.staged {
		if o.open(c) {
			ready = append(ready, c)
		}
	}
	for _, c := range slices.Backward(changes) {
		if c.clears() && o.isReused(c) {
			o.finishStep(c, o.clear)
		}
	}
	for _, c := range changes {
		if c.New != nil && (c.Old == nil || c.clears()) {
			o.finishStep(c, o.place)
		}
	}
	for _, c := range changes {
		if c.replaces() {
			o.finishStep(c, o.place)
		}
	}
	for _, c := range ready {
		c.Staged = destroys && o.refused[c] != nil || c.Staged // what it was made from may be gone
	}
	for _, c := range slices.Backward(changes) {
		if c.New == nil && o.open(c) {
			if o.ctx.Err() != nil {
				o.refuse(c, ErrInterrupted)
			}
			o.finishStep(c, o.clear)
		}
	}
	// The mode of an old folder may close the way to the rest.
	for _, c := range slices.Backward(changes) {
		if c.Old.isDir() && c.New.isDir() {
			o.attempt(c, func() error { return o.step(c, o.chmod) })
		}
	}
}

// finishStep takes a step of commit, unless an earlier one has failed so that c's old entry must stay.
func (o *order) finishStep(c *Change, do func(*Change, dirEntry) error) {
	o.hold(c)
	if !o.open(c) {
		return
	}
	if err := o.step(c, o.recorder.keeping(do)); err != nil {
		o.refuse(c, safefs.Bare(err))
	} else {
		o.removesOld[c] = false
	}
}
