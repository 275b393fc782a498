package qemu

import (
	"math"
	"strconv"
	"sync"
	"time"
)

// emulatedKernelArgs leave out what an emulated processor does not need, or is slow at.
// QEMU keeps translated code by its address, so with random addresses every start
// of a program would translate its libraries again.
func emulatedKernelArgs() []string {
	return []string{
		"mitigations=off", "norandmaps", "no_timer_check", "tsc=reliable", "tsc_early_khz=" + strconv.Itoa(counterKHz()),
		"init_on_alloc=0", "lsm=",
	}
}

// counter reads the time stamp counter, which an emulated processor takes from the host's.
func counter() uint64

// counterKHz is told to the kernel, whose own measurement fails on a busy host and then hangs the boot.
var counterKHz = sync.OnceValue(func() int {
	// The closest of a few pairs of readings was not interrupted.
	read := func() (at time.Time, ticks uint64) {
		closest := uint64(math.MaxUint64)
		for range 5 {
			if before, now, after := counter(), time.Now(), counter(); after-before < closest {
				closest, at, ticks = after-before, now, before
			}
		}
		return at, ticks
	}
	start, first := read()
	time.Sleep(10 * time.Millisecond)
	end, last := read()
	return int(float64(last-first) / end.Sub(start).Seconds() / 1000)
})
