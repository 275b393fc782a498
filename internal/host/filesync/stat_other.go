//go:build !linux && !darwin

package filesync

import (
	"io/fs"
	"time"
)

func changeTime(info fs.FileInfo) time.Time { return info.ModTime() }

// hasOtherNames is false, since a listing does not say.
func hasOtherNames(fs.FileInfo) bool { return false }
