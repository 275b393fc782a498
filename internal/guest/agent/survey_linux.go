package agent

import (
	"errors"
	"fmt"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
)

// Survey tells the host which files and limits a runtime has given the guest, before any code runs.
// It must be called on the main thread, and adds to the options for Serve.
func Survey(survey *protocol.Survey, options *Options) (found protocol.Surveyed, err error) {
	if survey.Version != protocol.Version {
		return found, protocol.ErrVersion
	}
	options.Threads = survey.Threads
	if survey.UID != 0 {
		if err := become(survey.UID, survey.GID); err != nil {
			return found, fmt.Errorf("giving up root: %w", err)
		}
		options.rootThreads = len(numbersIn("/proc/self/task"))
	} else if OnGVisor() && (!options.Root || survey.Threads != 0) { // a host that knows of gVisor asks for no threads
		return found, protocol.ErrExposed
	}
	for _, path := range survey.Remove {
		if err := unix.Unlink(string(path)); err != nil {
			return found, fmt.Errorf("the runtime did not give %s to the code's user (%w); mount at a path that the image does not have, or upgrade Podman",
				filepath.Dir(string(path)), err)
		}
	}
	for _, path := range survey.Paths {
		var st unix.Stat_t
		if err := unix.Stat(string(path), &st); err != nil {
			return found, fmt.Errorf("looking at the mount %s: %w", path, err)
		}
		found.Files = append(found.Files, protocol.FileID{Dev: st.Dev, Ino: st.Ino})
	}
	found.Cgroup = OwnCgroup()
	return found, checkShared(survey.Paths)
}

// become changes the user of every thread, which ends its capabilities.
func become(uid, gid int) error {
	return errors.Join(
		// The code inherits this thread's bounding set.
		unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SETUID, 0, 0, 0),
		unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SETGID, 0, 0, 0),
		unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SETPCAP, 0, 0, 0),
		syscall.Setgroups(nil), syscall.Setresgid(gid, gid, gid), syscall.Setresuid(uid, uid, uid),
		unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
}
