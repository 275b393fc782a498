//go:build unix

package discover

import (
	"io/fs"
	"syscall"
)

func hasOtherNames(info fs.FileInfo) bool {
	st, ok := info.Sys().(*syscall.Stat_t)
	return ok && st.Nlink > 1
}
