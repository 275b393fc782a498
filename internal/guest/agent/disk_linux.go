package agent

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/guest/fsdiff"
	"github.com/sable/sable/internal/protocol"
)

// diskWatch notices a full scratch file system, and holds the disk limit on
// folders that no file system caps.
type diskWatch struct {
	limit     int64
	scratch   []int // file systems with a cap
	inRAM     bool  // they are in memory, though the kernel names another type
	summed    bool  // the limit is for all of them together
	mounts    []string
	mountSet  *fsdiff.Set
	uncapped  []string       // scratch folders on the host's disk
	meter     *uncappedMeter // of those, or nil
	polledFDs []int          // of mounts and uncapped

	mu sync.Mutex
	// A call may grow the mounts by limit, since their owner may fill them too.
	// Scratch is capped as a whole, but a call may start above the cap to clean up.
	mountCeiling, scratchCeiling int64
	sumCeiling                   int64
	lost                         int64 // free space that went since the call began, whoever took it
	room                         int64 // as last measured
	free                         []int64
	cpu                          time.Duration
	nextWalk                     time.Time
}

func newDiskWatch(config *protocol.Config, tracked *fsdiff.Set, options *Options) (w *diskWatch, err error) {
	w = &diskWatch{limit: config.Disk, summed: config.SumScratch, inRAM: config.ScratchInMemory, mounts: protocol.Strings(config.PolledMounts), mountSet: tracked, uncapped: config.PolledScratch}
	polled := slices.Concat(w.mounts, w.uncapped)
	if w.meter, err = newUncappedMeter(config, options); err != nil {
		return nil, err
	}
	if w.scratch, err = openAll(config.Scratch); err == nil {
		w.polledFDs, err = openAll(polled)
	}
	w.free = make([]int64, len(w.polledFDs))
	return w, err
}

func openAll(paths []string) (fds []int, err error) {
	for _, path := range paths {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return nil, fmt.Errorf("opening %s to watch its size: %w", path, err)
		}
		fds = append(fds, fd)
	}
	return fds, nil
}

// capped describes each capped file system.
func (w *diskWatch) capped() (all []unix.Statfs_t) {
	for _, fd := range w.scratch {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil {
			all = append(all, fs)
		}
	}
	return all
}

func usedBytes(fs *unix.Statfs_t) int64 { return int64(fs.Blocks-fs.Bfree) * fs.Bsize }

func (w *diskWatch) polled() bool { return len(w.polledFDs) > 0 || w.summed }

// full reports whether a capped file system has run out of blocks or inodes.
func (w *diskWatch) full() bool {
	if w.summed && w.sum() >= w.limit {
		return true
	}
	return slices.ContainsFunc(w.capped(), func(fs unix.Statfs_t) bool {
		// A disk file system refuses a write a little before it is full.
		slack := uint64(0)
		if fs.Type != unix.TMPFS_MAGIC && !w.inRAM {
			slack = 512
		}
		return fs.Blocks > 0 && fs.Bavail <= slack || fs.Files > 0 && fs.Ffree == 0
	})
}

// sum returns what all the capped file systems hold. An inode stands for a
// block, as it does in each one's own cap.
func (w *diskWatch) sum() int64 {
	const block, fewest = 4096, 256
	var bytes, inodes int64
	for _, fs := range w.capped() {
		bytes, inodes = bytes+usedBytes(&fs), inodes+int64(fs.Files-fs.Ffree)
	}
	return max(bytes, inodes*min(block, w.limit/fewest))
}

// inMemory returns the bytes of scratch that are held in memory. gVisor counts
// its own tmpfs with the processes' memory.
func (w *diskWatch) inMemory() (total int64) {
	for _, fs := range w.capped() {
		if w.inRAM || fs.Type == unix.TMPFS_MAGIC && !OnGVisor() {
			total += usedBytes(&fs)
		}
	}
	return total
}

// used returns the bytes in the scratch space.
func (w *diskWatch) used() (total int64) {
	for _, fs := range w.capped() {
		total += usedBytes(&fs)
	}
	return total + w.meter.size()
}

// allow sets the ceilings for a call that is about to start.
func (w *diskWatch) allow(files *fsdiff.Tree) {
	if !w.polled() {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.mountCeiling, w.scratchCeiling = files.Size(w.mounts)+w.limit, w.limit
	w.room = w.limit
	if w.summed { // with some slack, so that filling one file system ends in ENOSPC and not in a kill
		w.sumCeiling = max(w.limit+w.limit/8, w.sum())
	}
	if w.meter != nil {
		size := w.meter.size()
		w.scratchCeiling = max(w.limit, size)
		w.room = w.scratchCeiling - size
	}
	w.shrinkage(true)
	w.lost, w.nextWalk = 0, time.Now().Add(time.Second)
}

// credit keeps what the host pushes during a call from counting against it.
func (w *diskWatch) credit(bytes int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.mountCeiling, w.lost = w.mountCeiling+bytes, w.lost-bytes
}

// settle reports whether a call that has ended left the folders above their ceilings.
func (w *diskWatch) settle(files *fsdiff.Tree) bool {
	if !w.polled() {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return files.Partial && w.lost+w.shrinkage(false) > w.limit || files.Size(w.mounts) > w.mountCeiling || w.meter.size() > w.scratchCeiling
}

// shrinkage returns how much free space the file systems have lost since the last reset.
func (w *diskWatch) shrinkage(reset bool) (lost int64) {
	for i, fd := range w.polledFDs {
		var fs unix.Statfs_t
		if unix.Fstatfs(fd, &fs) == nil {
			free := int64(fs.Bfree) * fs.Bsize
			// Two of the folders may share a file system, so the losses are not summed.
			lost = max(lost, w.free[i]-free)
			if reset {
				w.free[i] = free
			}
		}
	}
	return lost
}

// over reports whether the code has passed a ceiling. Walking is costly, so it
// is done when free space has dropped far enough to matter and, since others
// free space too, now and then while the code runs.
func (w *diskWatch) over(all []procInfo, active bool) bool {
	if !w.polled() {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.summed && w.sum() > w.sumCeiling {
		return true
	}
	if len(w.polledFDs) == 0 {
		return false
	}
	var cpu time.Duration
	for _, info := range all {
		cpu += info.cpu
	}
	busy, start := active || cpu != w.cpu, time.Now()
	if w.shrinkage(false) <= w.room && (!busy || start.Before(w.nextWalk)) {
		return false
	}
	w.cpu = cpu
	w.lost += w.shrinkage(true)
	unlinked := func(paths []string) (size int64) {
		for _, path := range paths {
			size += unlinkedBytes(all, strings.TrimSuffix(path, "/")+"/")
		}
		return size
	}
	tree := w.mountSet.Measure()
	size := tree.Size(w.mounts) + unlinked(w.mounts)
	if !busy {
		w.mountCeiling, w.lost = size+w.limit, 0 // the code was asleep, so the growth is the owner's
	}
	w.room = w.mountCeiling - size
	unmeasurable := tree.Partial && len(w.mounts) > 0
	if w.meter != nil {
		taken, partial := w.meter.measure()
		w.room = min(w.room, w.scratchCeiling-taken-unlinked(w.uncapped))
		unmeasurable = unmeasurable || partial
	}
	w.nextWalk = time.Now().Add(max(time.Second, 20*time.Since(start)))
	if unmeasurable { // too deep or too large to walk, so all that the file system lost counts
		w.room = min(w.room, w.limit-w.lost)
	}
	over := busy && w.room < 0
	w.room = max(w.room, 0)
	return over
}
