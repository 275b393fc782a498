//go:build linux

package main

import (
	"errors"
	"fmt"
	"os/exec"
	"time"
)

func init() { benchmarks["cpu"] = cpuBound }

// spin allocates, calls and does sums. It times itself, so that a quick start cannot hide slow work.
const spin = `import time
def work(n):
    return sum(int(text) * 2 for _ in range(n) for text in {str(i): i for i in range(1000)})
start = time.perf_counter_ns()
print(work(2500), time.perf_counter_ns() - start)`

const spinAnswer = 2500 * 999 * 1000

// cpuBound times the work in a forked Python and in one that starts in its sandbox.
func cpuBound(b *bench) (err error) {
	if err := need(b.python); err != nil {
		return err
	}
	server, err := b.serveTemplate("native", "", roomy)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	whole := func(argv ...string) contender {
		return func() (time.Duration, error) {
			out, err := exec.Command(argv[0], append(argv[1:], "-c", spin)...).Output()
			return spinTime(string(out), err)
		}
	}
	times, err := inTurn(21, whole(b.python), func() (time.Duration, error) {
		result, err := server.post(spin)
		if err != nil {
			return 0, err
		}
		return spinTime(result.Stdout+result.Stderr, nil)
	}, whole(b.sable, "run", "--backend", "native", "--cpu-time", "30"))
	if err != nil {
		return err
	}
	b.compare("CPU-bound Python, POST /v1/run", median(times[1]), "no sandbox", median(times[0]), 1.05)
	b.compare("CPU-bound Python, sable run", median(times[2]), "no sandbox", median(times[0]), 1.05)
	return nil
}

func spinTime(output string, failure error) (took time.Duration, err error) {
	var sum int64
	if _, err := fmt.Sscan(output, &sum, &took); failure != nil || err != nil || sum != spinAnswer {
		return 0, errors.Join(fmt.Errorf("the work printed %.300q", output), failure)
	}
	return took, nil
}
