package agent

import (
	"bytes"

	"golang.org/x/sys/unix"
)

// rootWatch is what the watchdog does only where the code may be root.
type rootWatch struct {
	settings []ownSetting
}

// ownSetting is one of the guest's files in /proc. Root may write it, under the id of any of the
// guest's threads, so no mount can close it. It holds for the whole process, and is put back.
type ownSetting struct {
	fd    int
	value []byte
}

func newRootWatch() *rootWatch {
	w := &rootWatch{}
	if OnGVisor() { // which heeds neither
		return w
	}
	// The first would have the kernel kill the guest for the code's memory, and the second would slow it.
	for _, name := range []string{"oom_score_adj", "autogroup"} {
		if fd, err := unix.Open("/proc/self/"+name, unix.O_RDWR|unix.O_CLOEXEC, 0); err == nil {
			w.settings = append(w.settings, ownSetting{fd, lastField(preadSmall(fd))})
		}
	}
	return w
}

func lastField(text []byte) []byte {
	text = bytes.TrimSpace(text)
	return text[bytes.LastIndexByte(text, ' ')+1:]
}

func (w *rootWatch) restoreSettings() {
	for _, s := range w.settings {
		if !bytes.Equal(lastField(preadSmall(s.fd)), s.value) {
			_, _ = unix.Write(s.fd, s.value) // the next poll tries again
		}
	}
}

// holdAllUsers holds the process limit where RLIMIT_NPROC does, which counts each user apart and does not bind
// the machine's own root. As the kernel does for memory, it kills the largest: the tree with the most threads.
func (w *watchdog) holdAllUsers(all []procInfo) {
	// Root's limit allows for the guest's threads, and passes to whoever root becomes.
	if total := threadsOf(all); total <= w.config.Pids || total <= w.config.Pids+otherThreads(w.config) {
		return
	}
	threads, largest := map[uint64]int{}, all[0].tag
	for _, info := range all {
		threads[info.tag] += info.threads
		if threads[info.tag] > threads[largest] {
			largest = info.tag
		}
	}
	w.refusedFork(largest)
	w.procs.killTree(&process{tag: largest}, nil)
}
