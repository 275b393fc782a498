package pauseclock

import (
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestTimersCountOnlyWhileTheClockRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c Clock
		var mu sync.Mutex
		var fired []time.Duration
		begun := time.Now()
		note := func() {
			mu.Lock()
			defer mu.Unlock()
			fired = append(fired, time.Since(begun)/time.Second)
		}
		pass := func(seconds time.Duration, paused bool) {
			c.SetPaused(paused)
			time.Sleep(seconds * time.Second)
		}
		defer c.AfterFunc(time.Second, note)()
		defer c.AfterFunc(5*time.Second, note)()
		stop := c.AfterFunc(3*time.Second, note)
		pass(2, false)
		pass(50, true)
		stop()
		defer c.AfterFunc(0, note)()
		pass(50, true)
		pass(2, false)
		pass(100, true)
		pass(100, false)
		mu.Lock()
		defer mu.Unlock()
		if want := []time.Duration{1, 102, 205}; !slices.Equal(fired, want) {
			t.Errorf("fired at %d, want %d", fired, want)
		}
	})
}
