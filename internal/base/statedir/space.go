package statedir

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sable/sable/internal/base/errdefs"
)

// Space is the room on a disk, in bytes.
type Space struct{ Free, Total int64 }

// SpaceOf measures the disk that holds path, or that would if path were made.
func SpaceOf(path string) (Space, error) {
	space, err := measure(path)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		return SpaceOf(parent)
	}
	return space, err
}

// ErrFull matches a failure that comes from a lack of room in SABLE_HOME.
var ErrFull = errors.New("the disk of SABLE_HOME is full")

// noRoom is the free space below which even a small file may not fit.
const noRoom = 64 << 10

// IsFull reports whether SABLE_HOME has no room now.
func IsFull() bool {
	home, err := Home()
	if err != nil {
		return false
	}
	space, err := SpaceOf(home)
	return err == nil && space.Total > 0 && space.Free < noRoom
}

// Explain names the disk in an error that a full SABLE_HOME caused, and returns any other as it is.
func Explain(err error) error {
	if errors.Is(err, ErrFull) || !errors.Is(err, syscall.ENOSPC) && !errors.Is(err, syscall.EDQUOT) {
		return err
	}
	// Whatever was half written may have been removed, so the disk may have room again.
	home, homeErr := Home()
	failed, named := errors.AsType[*fs.PathError](err)
	if homeErr == nil && named && strings.HasPrefix(failed.Path, home+string(filepath.Separator)) || IsFull() {
		return Full(err)
	}
	return err
}

// Full is Explain for an error that is known to come from a full SABLE_HOME.
func Full(err error) error {
	home, _ := Home() // the error came from there
	return errdefs.Unavailablef("%w (%s): %w", ErrFull, home, err)
}
