package filesync

import (
	"io/fs"
	"syscall"
	"time"
)

// changeTime is when a file was last written or given a name. Unlike its modification time, no program can set it.
func changeTime(info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix())
}

func hasOtherNames(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink > 1 }
