package auditlog

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sable/sable/internal/base/lockfile"
)

// Owner is the process that records a sandbox. It keeps a file locked while it lives, so
// that a reader can tell a sandbox that is still open from one whose process was killed.
type Owner struct {
	ID  string `json:"id"`
	PID int    `json:"pid"`
	UID int    `json:"uid"` // -1 on Windows

	lock *os.File
}

// ownersDir is beside the log's folder, which may be moved aside while a server runs.
func ownersDir(dir string) string { return dir + "-owners" }

// NewOwner stands for this process until Release.
func NewOwner(dir string) (*Owner, error) {
	o := &Owner{ID: rand.Text(), PID: os.Getpid(), UID: os.Getuid()}
	var err error
	if o.lock, err = lockfile.Own(filepath.Join(ownersDir(dir), o.ID)); err != nil {
		return nil, err
	}
	return o, nil
}

// Release must come after the owner's last record has been written. A nil Owner has nothing to release.
func (o *Owner) Release() {
	if o != nil {
		_ = lockfile.Remove(o.lock) // Prune removes one that stays
	}
}

// Gone reports whether an owner will write no more records. In doubt it says no.
func (r *Reader) Gone(o *Owner) bool {
	if !filepath.IsLocal(o.ID) {
		return false
	}
	held, err := lockfile.IsHeld(filepath.Join(ownersDir(r.c.dir), o.ID))
	return !held && (err == nil || errors.Is(err, fs.ErrNotExist))
}

// sweepOwners removes the files of those that were killed.
func sweepOwners(dir string) {
	for _, lock := range lockfile.Abandoned(ownersDir(dir), "") {
		_ = lockfile.Remove(lock) // the next sweep tries again
	}
}
