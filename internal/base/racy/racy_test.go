package racy

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestATimestampIsRacyUntilTheClockHasMovedOn(t *testing.T) {
	fine, coarse := time.Unix(100, 5), time.Unix(100, 0)
	for name, c := range map[string]struct {
		stamp, now time.Time
		racy       bool
	}{
		"in the same step":          {fine, fine, true},
		"one step later":            {fine, fine.Add(time.Millisecond), false},
		"whole seconds":             {coarse, coarse.Add(1999 * time.Millisecond), true},
		"whole seconds, two later":  {coarse, coarse.Add(2 * time.Second), false},
		"with a clock that is zero": {time.Now(), time.Unix(0, 0), true},
	} {
		if left := Left(c.stamp, c.now); left > 0 != c.racy {
			t.Errorf("%s: %v is left", name, left)
		}
	}
}

func TestWaitingEndsTheRaceUnlessTheClockIsAnothers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, age := range []time.Duration{0, 16 * time.Millisecond, -time.Second} {
			stamp := time.Now().Add(-age)
			wait := Wait(stamp)
			time.Sleep(wait)
			if after := Wait(stamp); wait == 0 || after != 0 {
				t.Errorf("at an age of %v the wait is %v, and then %v", age, wait, after)
			}
		}
		if wait := Wait(time.Now().Add(time.Hour)); wait != 0 {
			t.Errorf("the wait for a timestamp an hour ahead is %v", wait)
		}
	})
}
