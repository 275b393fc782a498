package filesync

import (
	"io/fs"
	"os"
	"path"
	"time"

	"github.com/sable/sable/internal/workspace/policy"
)

// An editor, or `sed -i`, saves .env by writing a file of some other name and renaming that. What has
// been pushed cannot be taken back, so a file is pushed only once it has had its name for a while.

// sighting is the first time that a scan saw a new file under a name.
type sighting struct {
	info fs.FileInfo
	at   time.Time
}

// settled reports whether a file that the sandbox does not have may be pushed. If not, it notes how long to wait.
func (s *scanner) settled(rel string, info fs.FileInfo, nearSecret bool) bool {
	need := policy.Settling(path.Base(rel), nearSecret)
	if need == 0 {
		return true
	}
	// A file that keeps growing, or whose times are by another clock, is as old as its first sighting.
	first, seen := s.sightings[rel]
	if !seen || !os.SameFile(first.info, info) {
		first = sighting{info, time.Now()}
	}
	// The scan's start counts, since the folder may have been listed that long ago.
	left := need - max(s.began.Sub(first.at), s.began.Sub(changeTime(info)))
	if left <= 0 {
		return true
	}
	s.young[rel] = first
	if until := s.began.Add(left); until.After(s.settles) {
		s.settles = until
	}
	return false
}
