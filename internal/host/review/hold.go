package review

import (
	"errors"
	"math"
	"slices"
	"strconv"
)

// A move reaches the applier as two changes: one that writes a content, and one
// that deletes or replaces the file that had it. While the first is refused, the second is held.
//
// An old file may always go if its very content is on the host under another
// name. Otherwise it is held if a refused file has that content, or most of its lines.
// A copy-back, which no person looks at first, goes further: code can turn a file into
// anything, as `git stash` and `gzip` do, so there any refused content holds all that
// was deleted or replaced in the same copy-back or an earlier one.
//
// A change that only waits for a person is no such failure, and the set has its content. In a
// copy-back it holds nothing but the deletion, in the same copy-back, of a file that it was plainly made from.

// waiting is why a change is held for the sake of another.
type waiting string

func (w waiting) Error() string { return string(w) }

// Is makes a move to a held name held as a whole.
func (w waiting) Is(target error) bool { return w == errMovedToHeld && target == ErrHeld }

const (
	errMovedAway   waiting = "it was moved to a file that is refused"
	errMaybeMoved  waiting = "what it holds may have gone into a file that is refused"
	errMovedToHeld waiting = "it was moved to a file that is held"
	errPartRefused waiting = "it is part of a replacement of which another part is refused"
)

// Waits reports whether a change was refused only because another one was.
func Waits(why error) bool {
	_, ok := errors.AsType[waiting](why)
	return ok || errors.Is(why, errNoFolder)
}

// holder is what an order knows of the contents that are to be written.
type holder struct {
	removesOld map[*Change]bool // the host still has the old entry, which the change would remove

	keys        map[*Change]string   // the content that a change writes
	writers     map[string][]*Change // the changes that write a content, until they are taken
	liveWriters map[string]int       // how many of those are not refused
	sources     map[string][]*Change // the changes that would remove a content

	// Replacements and deletions are held if their First is at most this.
	holdReplacesTo, holdDeletesTo int
	failed                        []*Change // refused files whose lines are not in refusedLines yet
	refusedLines                  lineSet
	held                          map[int][]*Change // the files that only wait, by their Last
	heldLines                     map[int]lineSet   // their lines, once they are needed
}

// sizeKey stands for the content of a file that was too large to read.
func sizeKey(e *Entry) string { return strconv.FormatInt(e.Size, 10) }

// index groups the changes by the content that they write and remove, and takes in what is refused from the start.
func (o *order) index(changes []*Change) {
	o.holder = holder{
		removesOld: map[*Change]bool{}, keys: map[*Change]string{}, writers: map[string][]*Change{},
		liveWriters: map[string]int{}, held: map[int][]*Change{}, heldLines: map[int]lineSet{}, sources: map[string][]*Change{}, holdReplacesTo: -1, holdDeletesTo: -1, refusedLines: lineSet{},
	}
	if o.unseen > 0 {
		o.holdReplacesTo, o.holdDeletesTo = o.unseen, o.unseen
	}
	for _, c := range changes {
		if !c.New.isFile() || c.New.Size == 0 || c.keepsContent() {
			continue
		}
		if o.onlyWaits(c) {
			o.held[c.Last] = append(o.held[c.Last], c)
			continue
		}
		key := c.New.SHA256
		if key == "" {
			key = sizeKey(c.New)
		}
		o.keys[c], o.writers[key] = key, append(o.writers[key], c)
		o.liveWriters[key]++
	}
	for _, c := range changes {
		if key := o.oldKey(c); key != "" {
			o.sources[key] = append(o.sources[key], c)
		}
	}
	for _, c := range slices.DeleteFunc(slices.Clone(changes), o.open) {
		o.propagate(c)
	}
}

// onlyWaits reports whether c is left by a copy-back for a person to apply, with all of its content.
func (o *order) onlyWaits(c *Change) bool {
	return o.View == CopyBack && c.Waits() && errors.Is(o.refused[c], ErrHeld) && (!c.New.isFile() || o.contents.stored(c))
}

// oldKey returns the key of the content that c removes, if some change writes that.
func (o *order) oldKey(c *Change) string {
	if !c.Old.isFile() {
		return ""
	}
	for _, key := range []string{c.Old.SHA256, sizeKey(c.Old)} {
		if _, written := o.liveWriters[key]; written {
			return key
		}
	}
	return ""
}

// takeWriters returns the changes that write the content that c removes, unless they were returned before.
func (o *order) takeWriters(c *Change) []*Change {
	key := o.oldKey(c)
	writers := o.writers[key]
	delete(o.writers, key)
	return writers
}

// refuse leaves a change pending.
func (o *order) refuse(c *Change, why error) {
	if o.open(c) {
		o.refused[c] = why
		o.propagate(c)
	}
}

// propagate refuses or holds the other changes that depend on c, which has been refused.
func (o *order) propagate(c *Change) {
	if c.Flag == FlagUnread {
		o.holdReplacesTo, o.holdDeletesTo = math.MaxInt, math.MaxInt
	}
	if c.New != nil && !c.New.isDir() && !c.keepsContent() && !o.onlyWaits(c) {
		o.holdEarlier(c)
	}
	if key, ok := o.keys[c]; ok {
		o.liveWriters[key]--
		if o.liveWriters[key] == 0 {
			for _, source := range o.sources[key] {
				o.hold(source)
			}
		}
	}
	// A name that cannot be cleared cannot be used again.
	if top := o.reused[lower(c.Path)]; top != "" && c.clears() {
		group := o.groups[top]
		delete(o.groups, top)
		for _, other := range group {
			if other.New != nil {
				o.refuse(other, errPartRefused)
			}
		}
	}
}

// holdEarlier holds back, in a copy-back, the replacements and deletions that a refused file or link may have been made from.
func (o *order) holdEarlier(c *Change) {
	if c.New.isFile() && !c.Beside {
		o.failed = append(o.failed, c)
	}
	if o.View != CopyBack {
		return
	}
	holdTo := c.Last
	if c.New.isFile() && !o.contents.stored(c) {
		holdTo = math.MaxInt // only the sandbox has it, so nothing can tell what it was made from
	}
	o.holdDeletesTo = max(o.holdDeletesTo, holdTo)
	if !c.Beside { // else the host has the content, and one conflict need not stop all other edits
		o.holdReplacesTo = max(o.holdReplacesTo, holdTo)
	}
}

// holdAll holds what must stay. A replacement that is held is itself a refused content, so it goes on until nothing changes.
func (o *order) holdAll(changes []*Change) {
	for before := -1; before != len(o.refused); {
		before = len(o.refused)
		for _, c := range changes {
			o.hold(c)
		}
	}
}

// hold refuses c if its old entry must stay.
func (o *order) hold(c *Change) {
	if !o.removesOld[c] || !o.open(c) || c.Old.isDir() || c.keepsContent() {
		return
	}
	key, holdTo := o.oldKey(c), o.holdDeletesTo
	if c.replaces() {
		holdTo = o.holdReplacesTo
	}
	switch {
	case key != "" && o.liveWriters[key] == 0:
		o.refuse(c, errMovedAway)
	case key != "" && key == c.Old.SHA256:
	case c.First <= holdTo:
		o.refuse(c, errMaybeMoved)
	case o.resemblesRefused(c):
		o.refuse(c, errMovedAway)
	case c.New == nil && o.resemblesHeld(c):
		o.refuse(c, errMovedToHeld)
	}
}
