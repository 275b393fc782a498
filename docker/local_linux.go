package docker

import (
	"strings"

	"golang.org/x/sys/unix"
)

// sharesFiles reports whether the daemon seems to see this process's files, and
// would let a container read them. The guest's survey makes sure.
func (d *daemon) sharesFiles() bool {
	var own unix.Utsname
	return strings.HasPrefix(d.host, "unix://") && !d.hasSecurity("selinux") && unix.Uname(&own) == nil &&
		d.info.Name == unix.ByteSliceToString(own.Nodename[:]) && d.info.KernelVersion == unix.ByteSliceToString(own.Release[:])
}
