package metrics

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
)

// Process returns figures of this process, under their customary names. Those
// from /proc are left out where there is none.
func Process() []byte {
	var out bytes.Buffer
	gauge := func(name, help string, value any) {
		header(&out, "gauge", name, help)
		fmt.Fprintln(&out, name, value)
	}
	gauge("go_goroutines", "Goroutines that exist.", runtime.NumGoroutine())
	var memory runtime.MemStats // importing runtime/metrics would slow every start
	runtime.ReadMemStats(&memory)
	gauge("go_memstats_heap_inuse_bytes", "Heap in use.", memory.HeapInuse)
	if fds, err := os.ReadDir("/proc/self/fd"); err == nil {
		gauge("process_open_fds", "Open file descriptors.", len(fds))
	}
	var size, resident int
	statm, _ := os.ReadFile("/proc/self/statm")
	if _, err := fmt.Sscan(string(statm), &size, &resident); err == nil {
		gauge("process_resident_memory_bytes", "Resident memory.", resident*os.Getpagesize())
	}
	return out.Bytes()
}
