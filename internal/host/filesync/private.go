package filesync

import (
	"errors"
	"path"

	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/workspace/policy"
)

// The host does not get every change. One that is held stays pending, and a private one, as to git's
// config, is only noted here. Neither is a miss, and the code keeps seeing its own version.

// maxPrivate bounds the bytes that a folder's private paths take. Past it the host's later change replaces the code's.
const maxPrivate = 16 << 20

// privatePaths are those at which only the sandbox has a file or a link, or at which only it lacks an entry.
type privatePaths struct {
	has   map[string]bool
	bytes int
}

func (p *privatePaths) set(rel string, private bool) {
	switch cost := entryCost + len(rel); {
	case private == p.has[rel]:
	case !private:
		delete(p.has, rel)
		p.bytes -= cost
	case p.bytes+cost <= maxPrivate:
		p.has[rel] = true
		p.bytes += cost
	}
}

// staysInside reports whether c is no change for the host at all, and if so notes it.
func (m *Syncer) staysInside(c *change) bool {
	f, agreed := c.folder, c.folder.agreed[c.rel]
	hidesDeletion := c.New == nil && c.place.Sight != policy.Shown && (agreed == nil || agreed.substitute)
	private := false
	switch {
	case c.Flag == review.FlagProtected, !hidesDeletion && review.Carried(c.place, c.Change):
		f.private.set(c.rel, false)
		return false
	case c.place.Rule == policy.GitObject: // the host's refs may need it, so the sandbox must have it too
		if !c.isFile() || c.New.SHA256 != "" && c.New.SHA256 != c.Old.SHA256 {
			f.restore(c.rel)
		}
	default:
		private = !c.isDir() && (c.New != nil || agreed != nil) && !c.undoes()
	}
	f.private.set(c.rel, private)
	if earlier := m.pending[c.Path]; earlier != nil && !earlier.Staged {
		delete(m.pending, c.Path)
	}
	return true
}

// undoes reports whether c leaves the entry as the sandbox was given it.
func (c *change) undoes() bool {
	agreed := c.folder.agreed[c.rel]
	if agreed == nil || c.New == nil || c.New.Mode.Type() != agreed.mode.Type() {
		return false
	}
	same := c.New.SHA256+string(c.New.Link) == agreed.content && (agreed.content != "" || c.isDir())
	return same && (!c.isFile() || c.New.Mode&0o100 == agreed.mode&0o100) // git makes a file anew with only that bit as it was
}

// isHeld reports whether c is pending only until a person applies it.
func (c *change) isHeld() bool { return errors.Is(c.why, review.ErrHeld) }

// keepsOwn reports whether the host's version of an entry would replace a held or private one, or has no folder to go in.
func (m *Syncer) keepsOwn(f *folder, rel string) bool {
	for at := rel; at != "."; at = path.Dir(at) {
		c := m.pending[f.target.Path(at)]
		if f.private.has[at] || c != nil && !c.displaced && (at == rel && c.isHeld() || at != rel && !c.isDir()) {
			return true
		}
	}
	return false
}
