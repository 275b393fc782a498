//go:build !linux

package lockfile

import (
	"errors"
	"os"
)

// CanSyncAll says whether SyncAll works on this system.
const CanSyncAll = false

// SyncAll works only on Linux.
func SyncAll(*os.File) error { return errors.ErrUnsupported }
