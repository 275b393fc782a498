//go:build linux

package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable"
)

func init() {
	benchmarks["rate"] = load{name: "fresh sandboxes", code: "print(%d + 2)", count: 5000, bareCount: 3000, least: 1}.measure
	benchmarks["rate-pandas"] = load{
		name: "that sum a pandas frame", code: "import pandas; print(pandas.DataFrame({'n': [%d, 1, 1]}).n.sum())", preload: "pandas",
		count: 1000, bareCount: 100, least: 10,
	}.measure
}

// load is many jobs back to back, far more than a pool holds.
type load struct {
	name      string
	code      string // given a number, it prints two more
	preload   string
	count     int
	bareCount int // fewer will do to know its rate
	least     float64
}

func (l load) job(i int) (code, want string) { return fmt.Sprintf(l.code, i), fmt.Sprintln(i + 2) }

// atOnce keeps every processor busy, for each contender alike.
func atOnce() int { return 2 * runtime.GOMAXPROCS(0) }

// measure runs half of bare Python's share first and half last, so that a drift hits all alike.
func (l load) measure(b *bench) error {
	if err := need(b.python); err != nil {
		return err
	} else if l.preload != "" && exec.Command(b.python, "-c", "import "+l.preload).Run() != nil {
		return fmt.Errorf("%w: it needs %s for %s", errMissing, l.preload, b.python)
	}
	count, half := scaled(l.count), scaled(l.bareCount/2)
	bare := timed(func() error {
		return backToBack(half, func(i int) error {
			code, want := l.job(i)
			return process(want, b.python, "-c", code)()
		})
	}, 0)
	var times []time.Duration
	for _, run := range []contender{bare, l.overHTTP(b, count), l.inBatch(b, count), bare} {
		took, err := run()
		if err != nil {
			return err
		}
		times = append(times, took)
	}
	baseline := float64(2*half) / (times[0] + times[3]).Seconds()
	for i, way := range []string{"POST /v1/run", "sable batch"} {
		rate := float64(count) / times[1+i].Seconds()
		b.report(fmt.Sprintf("%d %s, %s", count, l.name, way), fmt.Sprintf("%.1f/s", rate), fmt.Sprintf("%.1f/s no sandbox", baseline),
			rate/baseline, fmt.Sprintf("at least %g", l.least), rate >= l.least*baseline)
	}
	return nil
}

func backToBack(count int, run func(i int) error) error {
	var next atomic.Int64
	var busy sync.WaitGroup
	failures := make([]error, atOnce())
	for w := range failures {
		busy.Go(func() {
			for i := int(next.Add(1)); i <= count && failures[w] == nil; i = int(next.Add(1)) {
				failures[w] = run(i)
			}
		})
	}
	busy.Wait()
	return cmp.Or(failures...)
}

// overHTTP counts until the server has exited, so that every tear-down is in the time.
func (l load) overHTTP(b *bench, count int) contender {
	return func() (time.Duration, error) {
		template := ""
		if l.preload != "" {
			template = "preload: [" + l.preload + "]"
		}
		server, err := b.serveTemplate("native", template, roomy)
		if err != nil {
			return 0, err
		}
		return timed(func() error {
			err := backToBack(count, func(i int) error { return server.run(l.job(i)) })
			return errors.Join(err, server.stop())
		}, 0)()
	}
}

// inBatch counts the whole process, with its preload.
func (l load) inBatch(b *bench, count int) contender {
	return func() (time.Duration, error) {
		var jobs, results, stderr bytes.Buffer
		missing := map[int]string{}
		for i := range count {
			code, want := l.job(i)
			fmt.Fprintf(&jobs, `{"id": %d, "code": %q}`+"\n", i, code)
			missing[i] = want
		}
		cmd := exec.Command(b.sable, "batch", "--backend", "native", "--strict", "--cpu-time", "30", "--jobs", strconv.Itoa(atOnce()), "--preload", l.preload)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = &jobs, &results, &stderr
		took, err := timed(cmd.Run, 0)()
		if err != nil {
			return 0, fmt.Errorf("sable batch: %w: %.500s", err, &stderr)
		}
		var seen freshness
		for line := range bytes.Lines(results.Bytes()) {
			var result struct {
				ID int `json:"id"`
				sable.Result
			}
			err := json.Unmarshal(line, &result)
			if err := errors.Join(expect(&result.Result, err, 0, missing[result.ID]), seen.check(&result.Result, "native")); err != nil {
				return 0, fmt.Errorf("job %d of sable batch: %w", result.ID, err)
			}
			delete(missing, result.ID)
		}
		if len(missing) > 0 {
			return 0, fmt.Errorf("sable batch gave no result for %d jobs", len(missing))
		}
		return took, nil
	}
}
