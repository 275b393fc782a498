package metrics

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"runtime/metrics"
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
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	gauge("go_gc_heap_live_bytes", "Heap in use after the last collection.", live[0].Value.Uint64())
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
