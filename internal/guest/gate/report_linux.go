package gate

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/gatemsg"
	"github.com/sable/sable/internal/workspace/journal"
	"github.com/sable/sable/internal/workspace/policy"
)

// nextStep ends the step, reports its changes, and begins the next with the kernel's caches true.
func (g *gate) nextStep(next gatemsg.Step, report func(protocol.Entry)) (stepped gatemsg.Stepped, err error) {
	if next.Fresh {
		g.awaitReplays()
	}
	g.replays.sending.Lock() // meanwhile some names are not what they seem
	g.mu.Lock()
	g.replays.sending.Unlock()
	if g.ended {
		g.mu.Unlock()
		return stepped, errors.New("the gate has failed")
	}
	ended := g.step
	g.files.closeWriters()
	for _, f := range g.folders {
		if next.Quiet || next.Last {
			f.dropGitLocks()
			f.releaseDatabases()
		}
		if settleErr := f.guard.Settle(); settleErr != nil {
			ended.refusals.Other = "refs/sable could not be tidied: " + settleErr.Error()
		}
		if next.Last {
			f.layer.Close()
		}
		f.relistRead()
	}
	g.drain()
	outcomes := ended.outcomes()
	g.step, g.ended = g.newStep(&next), next.Last
	if next.Fresh {
		g.grown = 0
	}
	g.mu.Unlock()

	budget := max(1<<30, g.Disk) // of bytes to hash
	for _, o := range outcomes {
		if o.left != nil && o.stat.isFile() && !o.secret && o.left.Size <= budget && !o.untouched() {
			budget -= o.left.Size
			o.left.SHA256 = o.hash()
		}
		if o.private && o.journaled { // the host's entry has moved to the layer, or is covered by it
			ended.save(o.dirKey, o.change, o.beneath)
		} else {
			ended.save(o.dirKey, o.change, o.left)
		}
		if change, listed := o.listing(); listed && ended.begun {
			report(change)
		}
	}
	stepped = gatemsg.Stepped{Truncated: ended.cut, Refusals: ended.refusals}
	stepped.Kept, err = ended.journal.Close()
	if err != nil && !next.Last {
		stepped.Other, err = "the record for undo could not be finished: "+err.Error(), nil
	}
	g.notices.wait()
	return stepped, err
}

// outcome is a change as the step has left it.
type outcome struct {
	dirKey
	*change
	tree          tree
	stat          stat
	left, beneath *journal.Entry
}

func (s *step) outcomes() []outcome {
	keys := slices.SortedFunc(maps.Keys(s.changes), func(a, b dirKey) int {
		return cmp.Or(cmp.Compare(a.folder.index, b.folder.index), cmp.Compare(a.rel, b.rel))
	})
	all := make([]outcome, len(keys))
	for i, at := range keys {
		o := &all[i]
		*o = outcome{dirKey: at, change: s.changes[at], tree: at.folder.host}
		o.left, o.stat = s.inspect(at, o.change)
		if !o.private {
			continue
		}
		o.tree = at.folder.upper
		if st, err := at.folder.host.stat(at.rel); o.journaled && err == nil {
			o.beneath = at.folder.host.describe(at.rel, &st)
		}
	}
	return all
}

// untouched reports whether the path has the file that it had, unwritten.
func (o *outcome) untouched() bool {
	return o.old != nil && o.now != nil && !o.now.written && o.old.Ino == o.now.ino && o.old.Mode == o.left.Mode
}

func (o *outcome) hash() string {
	var begun *digest
	if o.now != nil && !o.mixed {
		begun = o.now.digest
	}
	if sum := begun.sum(nil, o.stat.size); sum != "" {
		return sum
	}
	file, err := o.tree.openFile(o.rel, &o.stat, unix.O_RDONLY)
	if err != nil {
		return ""
	}
	defer file.Close()
	sum := begun.sum(file, o.stat.size)
	if now, err := statAt(int(file.Fd()), ""); err != nil || now.stamp() != o.stat.stamp() {
		return ""
	}
	return sum
}

// listing returns the change as a result has it, unless it is none or not worth listing.
func (o *outcome) listing() (change protocol.Entry, listed bool) {
	f, old, left := o.folder, o.old, o.left
	if o.now == nil { // whatever is there now is the host's doing
		left = nil
	}
	change.Change = protocol.Modified
	switch {
	case o.secret, old == nil && left == nil, old != nil && old.Mode&fs.ModeIrregular != 0 && left == nil:
		return change, false
	case left == nil, old != nil && !old.Mode.IsDir() && left.Mode.IsDir():
		change.Change, change.Mode, left = protocol.Deleted, old.Mode, nil
	case old == nil || old.Mode.IsDir() != left.Mode.IsDir():
		change.Change = protocol.Created
	case o.untouched(), old.Mode == left.Mode && old.Link == left.Link && (!old.Mode.IsRegular() || old.SHA256 != "" && old.SHA256 == left.SHA256):
		return change, false
	}
	if left != nil {
		change.Mode, change.Size, change.ModTime, change.SHA256, change.Target = left.Mode, left.Size, left.MTime, left.SHA256, left.Link
	}
	change.Path = f.Rules.Guest
	if f.File != "" {
		return change, true
	}
	change.Path = protocol.Text(path.Join(string(f.Rules.Guest), o.rel))
	change.Flag, listed = f.policy.Report(o.rel, change.Mode.Type())
	if change.Flag == "" && o.private && !f.Review && left != nil {
		change.Flag = policy.FlagHeld
	}
	return change, listed
}
