package agent

import (
	"bytes"
	"cmp"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// procInfo is one process of the code's.
type procInfo struct {
	pid, parent int
	caller      int // of a monitor: the sudo that it is a child of, in all but name
	tag         uint64
	threads     int
	zombie      bool
	state       byte          // as proc(5) has it
	cpu         time.Duration // with the children that it has waited for
	rss         int64
}

// isAwake is false also for one that waits in the kernel, as the parent of a stopped vfork does.
func (info procInfo) isAwake() bool { return info.state == 'R' || info.state == 'S' }

func readStat(pid int) (procInfo, bool) {
	const userHZ = 100
	line := readSmall("/proc/" + strconv.Itoa(pid) + "/stat")
	// The command's name may hold anything, so fields are counted from its end.
	fields := bytes.Fields(line[bytes.LastIndexByte(line, ')')+1:])
	if len(fields) < 22 {
		return procInfo{}, false
	}
	field := func(i int) int64 { return number(fields[i-3]) } // as proc(5) numbers them
	threads := max(int(field(20)), 1)
	return procInfo{
		pid: pid, parent: int(field(4)), threads: threads, state: fields[0][0],
		zombie: fields[0][0] == 'Z' && threads == 1,
		cpu:    time.Duration(field(14)+field(15)+field(16)+field(17)) * time.Second / userHZ,
		rss:    field(24) * int64(os.Getpagesize()),
	}, true
}

func descendants(all []procInfo, root int) (found []procInfo) {
	children := map[int][]procInfo{}
	for _, info := range all {
		children[info.parent] = append(children[info.parent], info)
	}
	found = children[root]
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid)
	}
	return found
}

// withDescendants returns the ids of roots, and of all that descend from any of them but except.
func withDescendants(all, roots []procInfo, except int) map[int]bool {
	found := map[int]bool{}
	for _, root := range roots {
		found[root.pid] = true
	}
	for grew := len(roots) > 0; grew; {
		grew = false
		for _, info := range all {
			if parent := cmp.Or(info.caller, info.parent); !found[info.pid] && found[parent] && parent != except {
				found[info.pid], grew = true, true
			}
		}
	}
	return found
}

// parentsFirst puts each process before its children.
func parentsFirst(all []procInfo) (ordered []procInfo) {
	waiting := map[int]procInfo{}
	for _, info := range all {
		waiting[info.pid] = info
	}
	var add func(pid int)
	add = func(pid int) {
		if info, ok := waiting[pid]; ok {
			delete(waiting, pid)
			add(info.parent)
			ordered = append(ordered, info)
		}
	}
	for _, info := range all {
		add(info.pid)
	}
	return ordered
}

func tagged(all []procInfo, tag uint64) []procInfo {
	return slices.DeleteFunc(slices.Clone(all), func(info procInfo) bool { return info.tag != tag })
}

func threadsOf(all []procInfo) (threads int) {
	for _, info := range all {
		threads += info.threads
	}
	return threads
}

// numbersIn returns the entries of a /proc folder that are numbers.
func numbersIn(dir string) (numbers []int) {
	fd, err := unix.Open(dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0) // os.Open would try to add it to the poller
	if err != nil {
		return nil
	}
	f := os.NewFile(uintptr(fd), dir)
	defer f.Close()
	names, _ := f.Readdirnames(-1)
	for _, name := range names {
		if n, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, n)
		}
	}
	return numbers
}

// readSmall returns the start of a file in /proc, or nothing.
func readSmall(path string) []byte {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	return preadSmall(fd)
}

func preadSmall(fd int) []byte {
	var buf [2048]byte
	n, _ := unix.Pread(fd, buf[:], 0)
	return bytes.Clone(buf[:max(n, 0)])
}

// valueOf returns the number after key in a file of "key value" lines.
func valueOf(text []byte, key string) (int64, bool) {
	for line := range bytes.Lines(text) {
		if fields := bytes.Fields(line); len(fields) >= 2 && string(fields[0]) == key {
			n, err := strconv.ParseInt(string(fields[1]), 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}

func number(text []byte) int64 {
	n, _ := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 64)
	return n
}

// pathOf names a descriptor, for a call that takes only a path.
func pathOf(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }
