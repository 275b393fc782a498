package hostfs

import (
	"syscall"
	"time"

	"github.com/sable/sable/internal/base/racy"
)

// stamp changes with a file's content or mode, and with the names in a folder. It is zero for what is missing.
type stamp [2]int64

// stamps holds how paths were before they were read.
type stamps map[string]stamp

func stampNow(name string) stamp {
	var st syscall.Stat_t
	if syscall.Stat(name, &st) != nil {
		return stamp{}
	}
	return stamp{int64(st.Ino), st.Ctim.Nano()}
}

// stampOf returns once a further change would give another stamp.
func stampOf(name string) stamp {
	s := stampNow(name)
	time.Sleep(racy.Wait(time.Unix(0, s[1])))
	return s
}

// add reports whether the path exists.
func (all stamps) add(name string) bool {
	all[name] = stampOf(name)
	return all[name] != stamp{}
}

func (all stamps) hold() bool {
	for name, s := range all {
		if stampNow(name) != s {
			return false
		}
	}
	return true
}
