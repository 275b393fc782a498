//go:build !linux

package storefile

import (
	"errors"
	"os"
)

// CanSyncAll says whether SyncAll works on this system.
const CanSyncAll = false

// SyncAll works only on Linux.
func SyncAll(*os.File) error { return errors.ErrUnsupported }
