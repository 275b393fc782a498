// Package racy says when a file's timestamp can be trusted to change with its content.
//
// The clock that stamps files moves in steps, so a second write within one step
// leaves the timestamp as it is. Whoever compares files by their metadata must
// read such a racy file again, or wait for the step to pass.
package racy

import "time"

const (
	// tick is the most by which the clock that stamps files lags behind time.Now, on any system.
	tick = 20 * time.Millisecond
	// coarseStep is that of a file system that keeps no fractions of a second, such as FAT.
	coarseStep = 2 * time.Second
	// maxWait is the most that is waited for. A timestamp further ahead is from another machine's clock.
	maxWait = 3 * time.Second
)

// Left returns how much longer a timestamp is racy, or 0 if it no longer is.
// now is by the clock that stamps files.
func Left(stamp, now time.Time) time.Duration {
	step := time.Nanosecond
	if stamp.Nanosecond() == 0 {
		step = coarseStep
	}
	return max(stamp.Add(step).Sub(now), 0)
}

// Wait is Left for a caller that has only time.Now. It is 0 for a timestamp from another machine's clock.
func Wait(stamp time.Time) time.Duration {
	if left := Left(stamp, time.Now().Add(-tick)); left < maxWait {
		return left
	}
	return 0
}
