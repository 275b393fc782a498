package review

import (
	"io/fs"
	"syscall"
)

func factsOf(info fs.FileInfo) facts {
	st := info.Sys().(*syscall.Stat_t)
	return facts{stamp{st.Ino, st.Mtimespec.Nano(), st.Ctimespec.Nano()}, int(st.Uid), int(st.Gid), st.Blocks * 512}
}
