//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"time"
)

// scale multiplies each count that goes through scaled.
var scale float64

func scaled(n int) int { return max(int(float64(n)*scale), 2) }

// contender does its work once, and says how long that took.
type contender func() (time.Duration, error)

// timed rests after each run, for whatever that set off to end.
func timed(run func() error, rest time.Duration) contender {
	return func() (time.Duration, error) {
		defer time.Sleep(rest)
		start := time.Now()
		err := run()
		return time.Since(start), err
	}
}

// inTurn runs the contenders in turn, so that a busy moment hits them alike,
// and returns each one's times. A first round warms the caches.
func inTurn(rounds int, contenders ...contender) ([][]time.Duration, error) {
	samples := make([][]time.Duration, len(contenders))
	for round := range scaled(rounds) + 1 {
		for i, run := range contenders {
			took, err := run()
			if err != nil {
				return nil, err
			} else if round > 0 {
				samples[i] = append(samples[i], took)
			}
		}
	}
	return samples, nil
}

// medians is inTurn with no rests, and returns each one's median.
func medians(rounds int, runs ...func() error) ([]time.Duration, error) {
	var contenders []contender
	for _, run := range runs {
		contenders = append(contenders, timed(run, 0))
	}
	samples, err := inTurn(rounds, contenders...)
	var middle []time.Duration
	for _, times := range samples {
		middle = append(middle, median(times))
	}
	return middle, err
}

func median(times []time.Duration) time.Duration { return percentile(times, 50) }

func percentile(times []time.Duration, p int) time.Duration {
	return slices.Sorted(slices.Values(times))[min(len(times)*p/100, len(times)-1)]
}

// process is a contender that runs a whole program, which must print want.
func process(want string, argv ...string) func() error {
	return func() error {
		var stdout, stderr bytes.Buffer
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Stdout, cmd.Stderr = &stdout, &stderr
		if err := cmd.Run(); err != nil || stdout.String() != want {
			return fmt.Errorf("%q printed %.200q and %.500q (%v)", argv, &stdout, &stderr, err) //nolint:errorlint // err may be nil
		}
		return nil
	}
}

// compare reports a time against a baseline's. most is the highest ratio allowed, or 0 for no target.
func (b *bench) compare(work string, ours time.Duration, baselineName string, baseline time.Duration, most float64) {
	ratio, target := float64(ours)/float64(baseline), ""
	if most > 0 {
		target = fmt.Sprintf("at most %.3g", most)
	}
	b.report(work, ms(ours), ms(baseline)+" "+baselineName, ratio, target, ratio <= most)
}

// faster is compare with the ratio the other way up. least is 0 for no target.
func (b *bench) faster(work string, ours time.Duration, baselineName string, baseline time.Duration, least float64) {
	ratio, target := float64(baseline)/float64(ours), ""
	if least > 0 {
		target = fmt.Sprintf("at least %.3g", least)
	}
	b.report(work+", times faster", ms(ours), ms(baseline)+" "+baselineName, ratio, target, ratio >= least)
}

func ms(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

// need returns errMissing unless all the programs are installed.
func need(programs ...string) error {
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w: it needs %s", errMissing, program)
		}
	}
	return nil
}
