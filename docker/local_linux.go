package docker

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// sharesFiles reports whether the daemon seems to see this process's files, and
// would let a container read them. The guest's survey makes sure.
func (d *daemon) sharesFiles() bool {
	var own unix.Utsname
	return strings.HasPrefix(d.host, "unix://") && !d.hasSecurity("selinux") && unix.Uname(&own) == nil &&
		d.info.Name == unix.ByteSliceToString(own.Nodename[:]) && d.info.KernelVersion == unix.ByteSliceToString(own.Release[:])
}

// stampOf fails for a link, and for what does not exist.
func stampOf(path string) (stamp, bool) {
	var st unix.Stat_t
	ok := unix.Lstat(path, &st) == nil && st.Mode&unix.S_IFMT != unix.S_IFLNK
	return stamp{protocol.FileID{Dev: st.Dev, Ino: st.Ino}, st.Ctim.Nano()}, ok
}
