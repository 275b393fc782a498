package filesync

import (
	"io/fs"
	"path"
	"slices"

	"github.com/sable/sable/internal/protocol"
)

// The modes of the empty entries that stand in for hidden ones.
const (
	standInFile   = fs.FileMode(0o444)
	standInFolder = fs.ModeDir | 0o555
)

// withoutMovedStandIns turns into misses the stand-ins that the code has moved, as by renaming
// their folder. The hidden entry stays where it is on the host, and an empty one must not pass for it.
func (m *Syncer) withoutMovedStandIns(entries []protocol.Entry) []protocol.Entry {
	gone := map[string]bool{} // by name
	for _, e := range entries {
		for _, f := range m.folders {
			if rel, ok := f.find(string(e.Path)); ok && (f.masks[rel].Hide || f.movedStandIns[rel]) {
				delete(f.movedStandIns, rel)
				if e.Change == protocol.Deleted {
					gone[path.Base(rel)] = true
				}
			}
		}
	}
	return slices.DeleteFunc(entries, func(e protocol.Entry) bool {
		blank := e.Mode == standInFile && e.Size == 0 || e.Mode == standInFolder
		if e.Change != protocol.Created || !blank || len(e.Path) > maxPath || !gone[path.Base(string(e.Path))] {
			return false
		}
		for _, f := range m.folders {
			if rel, ok := f.find(string(e.Path)); ok && f.agreed[rel] == nil {
				if len(f.movedStandIns) < maxMisses { // the guest may list any number
					f.movedStandIns[rel] = true
				}
				m.miss(Miss{Path: string(e.Path), Change: e.Change, why: errLocked})
				return true
			}
		}
		return false
	})
}
