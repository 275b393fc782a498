//go:build linux

package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"time"
)

// medians runs the contenders in turn, so that a busy moment hits them alike,
// and returns each one's median time. A first round warms the caches.
func medians(rounds int, contenders ...func() error) ([]time.Duration, error) {
	samples := make([][]time.Duration, len(contenders))
	for range rounds + 1 {
		for i, run := range contenders {
			start := time.Now()
			if err := run(); err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], time.Since(start))
		}
	}
	var middle []time.Duration
	for _, times := range samples {
		middle = append(middle, percentile(times[1:], 50))
	}
	return middle, nil
}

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
