package build

import (
	"os"
	"syscall"
	"time"
)

// identityOf returns a file's number, and the time of its last change, which no program can set back.
func identityOf(info os.FileInfo) (uint64, time.Time) {
	st := info.Sys().(*syscall.Stat_t)
	return st.Ino, time.Unix(st.Ctim.Unix())
}
