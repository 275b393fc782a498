package review

import (
	"context"
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable/internal/nolink"
)

// order carries out changes so that what the code moved is at its new place
// before it leaves the old one. What is still pending can then be discarded at
// any point, with two exceptions: files that swap places, and a file that must
// make room for its own new name.
type order struct {
	*applier
	ctx context.Context

	heirs  map[string][]*Change // the files to write, by content
	hopes  map[string]int       // how many of those have not failed
	failed map[*Change]bool
	placed map[*Change]bool
	keys   map[*Change]string
}

// sizeKey stands for the content of a file that was too large to read.
func sizeKey(e *Entry) string { return strconv.FormatInt(e.Size, 10) }

// run carries out those of changes that are not refused yet.
func (a *applier) run(ctx context.Context, changes []*Change) {
	o := &order{
		applier: a, ctx: ctx, heirs: map[string][]*Change{}, hopes: map[string]int{},
		failed: map[*Change]bool{}, placed: map[*Change]bool{}, keys: map[*Change]string{},
	}
	for _, c := range changes {
		o.expect(c)
	}
	cramped := o.cramped(changes)
	for _, c := range changes {
		if c.Old == nil && !cramped[c] {
			o.put(c)
		}
	}
	for _, c := range slices.Backward(changes) {
		if c.clears() && cramped[c] {
			o.try(c, o.clear)
		}
	}
	for _, c := range changes {
		if c.Old == nil || c.New != nil && c.clears() {
			o.put(c)
		}
	}
	for _, c := range changes {
		if c.replaces() {
			o.put(c)
		}
	}
	for _, c := range slices.Backward(changes) {
		if c.clears() && !cramped[c] {
			o.try(c, o.clear)
		}
	}
	// The mode of an old folder may close the way to the rest.
	for _, c := range slices.Backward(changes) {
		if c.Old.isDir() && c.New.isDir() {
			o.try(c, o.chmod)
		}
	}
}

// expect notes where a content is to go.
func (o *order) expect(c *Change) {
	if !c.New.isFile() || c.New.Size == 0 {
		return
	}
	key := c.New.SHA256
	if key == "" {
		key = sizeKey(c.New)
	}
	o.keys[c], o.heirs[key] = key, append(o.heirs[key], c)
	if o.hopes[key]++; o.refused[c] != nil || o.host.stateOf(c) == Conflict {
		o.fail(c)
	}
}

func (o *order) fail(c *Change) {
	if key, ok := o.keys[c]; ok && !o.failed[c] {
		o.failed[c] = true
		o.hopes[key]--
	}
}

// cramped returns the changes at and beneath a name that must be cleared before
// it is used again: for another kind of entry, or in another case where the host ignores that.
func (o *order) cramped(changes []*Change) map[*Change]bool {
	cleared, names, cramped := map[string]bool{}, map[string]bool{}, map[*Change]bool{}
	for _, c := range changes {
		if c.clears() {
			cleared[strings.ToLower(string(c.Path))] = true
		}
	}
	for _, c := range changes {
		if name := strings.ToLower(string(c.Path)); c.New != nil && cleared[name] {
			_, err := o.host.find(c.Path)
			names[name] = names[name] || c.clears() || errors.Is(err, errSpelling)
		}
	}
	for _, c := range changes {
		if name := strings.ToLower(string(c.Path)); names[name] || names[path.Dir(name)] {
			names[name], cramped[c] = true, true
		}
	}
	return cramped
}

func (o *order) put(c *Change) {
	if !o.placed[c] {
		o.placed[c] = true
		o.try(c, o.place)
	}
}

// try takes one step. If that would remove a content from the host, the files that it overwrites elsewhere come first.
func (o *order) try(c *Change, do func(*Change, spot) error) {
	if o.refused[c] != nil {
		return
	}
	key := ""
	if c.Old.isFile() {
		if key = c.Old.SHA256; o.heirs[key] == nil {
			key = sizeKey(c.Old)
		}
	}
	heirs, moved := o.heirs[key]
	if moved {
		o.heirs[key] = heirs[:0]
	}
	for _, heir := range heirs {
		if heir.replaces() {
			o.put(heir)
		}
	}
	err := ErrInterrupted
	if o.ctx.Err() == nil {
		err = o.step(c, func(c *Change, at spot) error {
			if moved && o.hopes[key] == 0 && at.info != nil {
				return errMovedAway
			}
			return do(c, at)
		})
	}
	if err != nil {
		o.refused[c] = nolink.Bare(err)
		o.fail(c)
	}
}
