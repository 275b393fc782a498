package agent

import (
	"bytes"
	"cmp"
	"errors"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"
)

// gVisor honours CAP_SYS_RESOURCE over another process only in the user namespace that owns the process ids. A guest that has
// enclosed itself in a container lacks it there, and reaches just the processes whose ids are all its own real ones.

// prlimit is unix.Prlimit for a process of the code's. In such a guest it fails with EPERM for one whose ids are mixed.
func prlimit(pid, resource int, set, get *unix.Rlimit) error {
	err := unix.Prlimit(pid, resource, set, get)
	for tries := 0; errors.Is(err, unix.EPERM) && tries < 3 && OnGVisor() && unix.Getuid() == 0; tries++ { // it may be changing its user
		status := readSmall("/proc/" + strconv.Itoa(pid) + "/status")
		if !bytes.Contains(status, []byte("Uid:")) {
			return unix.ESRCH
		}
		uid, _ := valueOf(status, "Uid:")
		gid, _ := valueOf(status, "Gid:")
		asRealUser(uintptr(uid), uintptr(gid), func() { err = unix.Prlimit(pid, resource, set, get) })
	}
	return err
}

// asRealUser changes only the real ids of this goroutine's thread, which so keeps its capabilities.
func asRealUser(uid, gid uintptr, do func()) {
	const same = ^uintptr(0)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if raw(unix.SYS_SETRESGID, gid, same, same, 0) == 0 && raw(unix.SYS_SETRESUID, uid, same, same, 0) == 0 {
		do()
	}
	// Its effective ids are root's, so neither can fail.
	_, _ = raw(unix.SYS_SETRESUID, 0, same, same, 0), raw(unix.SYS_SETRESGID, 0, same, same, 0)
}

// guessTags gives a tag to each process whose own is out of reach: the one that it was started with, or else its
// parent's, or else the newest command's. So no process is beyond every call's time limit.
func (ps *procs) guessTags(all []procInfo, unread map[int]bool) {
	tags := map[int]uint64{}
	for _, info := range parentsFirst(all) {
		tags[info.pid] = info.tag
		if unread[info.pid] {
			given, _ := ps.givenTags.Load(info.pid)
			tag, _ := given.(uint64)
			tags[info.pid] = cmp.Or(tag, tags[cmp.Or(info.caller, info.parent)], ps.newestTag.Load())
		}
	}
	for i := range all {
		all[i].tag = cmp.Or(all[i].tag, tags[all[i].pid])
	}
}
