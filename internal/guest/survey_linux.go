package guest

import (
	"cmp"
	"fmt"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/wire"
)

// Survey tells the host which files a runtime has mounted, before any code runs.
// It must be called on the main thread, and returns the options for Serve.
func Survey(survey *wire.Survey) (ids []wire.FileID, options Options, err error) {
	if survey.Version != wire.Version {
		return nil, options, wire.ErrVersion
	}
	options.Threads = survey.Threads
	if survey.UID != 0 {
		if err := become(survey.UID, survey.GID); err != nil {
			return nil, options, fmt.Errorf("giving up root: %w", err)
		}
		options.rootThreads = len(numbersIn("/proc/self/task"))
	} else if onGVisor() {
		return nil, options, wire.ErrExposed
	}
	for _, path := range survey.Paths {
		var st unix.Stat_t
		if err := unix.Stat(string(path), &st); err != nil {
			return nil, options, fmt.Errorf("looking at the mount %s: %w", path, err)
		}
		ids = append(ids, wire.FileID{Dev: st.Dev, Ino: st.Ino})
	}
	return ids, options, nil
}

// become changes the user of every thread, which ends its capabilities.
func become(uid, gid int) error {
	return cmp.Or(
		// The code inherits this thread's bounding set.
		unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SETUID, 0, 0, 0),
		unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SETGID, 0, 0, 0),
		unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SETPCAP, 0, 0, 0),
		syscall.Setgroups(nil), syscall.Setresgid(gid, gid, gid), syscall.Setresuid(uid, uid, uid),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}
