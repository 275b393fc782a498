//go:build !linux

package build

import (
	"os"
	"time"
)

func identityOf(info os.FileInfo) (uint64, time.Time) { return 0, info.ModTime() }
