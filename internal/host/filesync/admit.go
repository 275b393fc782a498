package filesync

import (
	"crypto/sha256"
	"encoding/hex"
	"io/fs"
	"slices"
	"strings"

	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/policy"
)

const (
	// entryCost is charged for each new entry, so that empty files use up the room too.
	entryCost = 256
	// maxPath bounds a path or a link's target.
	maxPath = 4096
	// maxSize keeps the sum of all sizes that a guest can claim within 64 bits.
	maxSize = 1 << 42
	// maxUnfit bounds the changes that are kept pending though there is no room for them.
	maxUnfit = 10_000
)

// admit turns what the guest says of an entry into a pending change, or into a miss.
func (m *Syncer) admit(e protocol.Entry) {
	// Sockets and pipes are not copied, but one may have replaced a file.
	e.Mode &= fs.ModeType | fs.ModePerm
	if !slices.Contains([]fs.FileMode{0, fs.ModeDir, fs.ModeSymlink}, e.Mode.Type()) {
		e.Change = protocol.Deleted
	}
	if e.Change != protocol.Created && e.Change != protocol.Deleted {
		e.Change = protocol.Modified
	}
	unfit := func(why error) {
		if e.Change != protocol.Deleted {
			m.unseen = m.round
		}
		m.miss(Miss{Path: string(e.Path[:min(len(e.Path), maxPath)]), Change: e.Change, why: why})
	}
	delete(m.pushed, e.Path)
	for _, f := range m.folders {
		rel, ok := f.find(string(e.Path))
		switch {
		case f.only != "" && e.Change != protocol.Deleted && strings.HasPrefix(string(e.Path), f.Guest+"/"):
			unfit(errName)
		case !ok:
		case e.Change == protocol.Deleted && f.agreed[rel] == nil && m.pending[f.target.Path(rel)] == nil:
			f.private.set(rel, false)
		case len(e.Path) > maxPath || len(e.Target) > maxPath || f.only != "" && (e.Change == protocol.Deleted || !e.Mode.IsRegular()):
			unfit(errName)
		case e.Size < 0 || e.Size > maxSize:
			unfit(errTooMuch)
		default:
			m.put(f.newChange(rel, &e, m.round))
		}
	}
}

func (f *folder) newChange(rel string, e *protocol.Entry, round int) *change {
	c := &change{Change: &review.Change{Path: f.target.Path(rel), First: round, Last: round}, folder: f, rel: rel}
	agreed := f.agreed[rel]
	if agreed != nil && !agreed.substitute { // what the code made of a substitute never replaces the host's entry
		c.Old = review.EntryOf(agreed.info, agreed.content, !agreed.isRacy)
	}
	// The owner keeps the right to read a file and to use a folder, or the next changes could not be compared and applied.
	switch {
	case e.Change == protocol.Deleted:
	case e.Mode.IsDir():
		c.New = &review.Entry{Mode: e.Mode | 0o700}
		if c.Old != nil && c.Old.Mode.IsDir() {
			c.New.Mode |= c.Old.Mode & fs.ModeSticky // the guest does not report it
		}
	case e.Mode.IsRegular():
		c.New = &review.Entry{Mode: e.Mode | 0o400, Size: e.Size, MTime: e.ModTime}
		if sum, err := hex.DecodeString(e.SHA256); err == nil && len(sum) == sha256.Size {
			c.New.SHA256 = hex.EncodeToString(sum)
		}
	default:
		c.New = &review.Entry{Mode: fs.ModeSymlink, Link: review.Name(e.Target)}
	}
	c.judge()
	return c
}

// judge asks the policy about c. What was held or refused once stays so.
func (c *change) judge() {
	f := c.folder
	switch c.place = (policy.Place{Path: c.rel}); {
	case f.policy == nil:
	case c.Latest() == nil:
		c.place = f.policy.Judge(c.rel, 0)
	default:
		c.place = review.PlaceOf(f.policy, c.rel, c.Change)
	}
	flag := review.FlagAt(c.place, c.New)
	if !f.Writable {
		flag = review.FlagProtected
	}
	if c.judged != flag && (flag == review.FlagProtected || flag == review.FlagGit || c.judged == "" || c.judged == review.FlagOutward) {
		c.judged, c.Flag = flag, flag
	}
}

// put makes c the pending change at its path.
func (m *Syncer) put(c *change) {
	if m.staysInside(c) {
		return
	}
	earlier := m.pending[c.Path]
	if c.Flag == review.FlagProtected && !c.bringsContent() {
		if earlier != nil && !earlier.displaced {
			delete(m.pending, c.Path) // the code has undone it
		}
		if c.folder.agreed[c.rel] != nil || c.New != nil {
			m.giveUp(c, errLocked)
		}
		return
	}
	if c.Flag == review.FlagProtected {
		c.folder.restore(c.rel)
	}
	switch {
	case earlier == nil:
	case earlier.Staged || earlier.displaced && !earlier.Beside:
		// The code did not make its new version from this one, which exists nowhere else.
		aside := m.intake.AsidePath(earlier.Change)
		earlier.rel += string(aside[len(earlier.Path):])
		earlier.Path, earlier.Old = aside, nil
		earlier.displaced = earlier.Flag == review.FlagProtected
		if c.folder.only == "" {
			m.pending[aside] = earlier
		}
	case !earlier.displaced:
		c.First, c.charged = earlier.First, earlier.charged
	}
	m.pending[c.Path] = c
	if c.Old == nil && c.New == nil || c.Waits() && c.undoes() {
		delete(m.pending, c.Path)
	}
}

// bringsContent reports whether c has a content that the host's entry lacks.
func (c *change) bringsContent() bool {
	agreed := c.folder.agreed[c.rel]
	switch {
	case !c.hasContent():
		return false
	case agreed == nil || agreed.mode.Type() != c.New.Mode.Type():
		return true
	case agreed.substitute:
		return !c.undoes()
	case !c.isFile():
		return c.New.Link != c.Old.Link
	case c.New.SHA256 != "":
		return c.New.SHA256 != c.Old.SHA256
	}
	return c.New.Size != c.Old.Size || c.New.MTime != agreed.info.ModTime().UnixNano()
}

// growth is what the change would add to the host.
func (c *change) growth() (bytes int64) {
	cost := func(e *review.Entry) int64 {
		if e == nil {
			return 0
		}
		return entryCost + e.Size + int64(len(e.Link))
	}
	if c.Flag == review.FlagProtected { // it is stored, and replaces nothing
		return cost(c.New)
	}
	return cost(c.New) - cost(c.Old)
}

// fit charges the changes to the room. If they do not all fit, what the deletions
// would free does not count, since they wait for the rest.
func (m *Syncer) fit() {
	waiting := slices.DeleteFunc(m.sorted(), func(c *change) bool { return c.fits })
	var total int64
	for _, c := range waiting {
		total += c.growth() - c.charged
	}
	all, unfit := total <= m.room, 0
	for _, c := range waiting {
		cost := c.growth() - c.charged
		if !all {
			cost = max(cost, 0)
		}
		c.fits = all || cost <= m.room
		if c.fits {
			m.room -= cost
			c.charged += cost
			if c.Flag == review.FlagInflated {
				c.Flag = c.judged
			}
			continue
		}
		c.why = errTooMuch
		if c.Flag != review.FlagProtected && c.Flag != review.FlagGit {
			c.Flag = review.FlagInflated
		}
		unfit++
		if unfit > maxUnfit {
			delete(m.pending, c.Path)
			m.unseen = m.round
			m.miss(c.miss())
		}
	}
}
