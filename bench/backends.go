//go:build linux

package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

func init() { benchmarks["backends"] = backends }

// backends measures what each back end costs: the time of a whole cold run, and
// the memory of all the processes that a run adds while its Python waits.
func backends(b *bench) error {
	choices := map[string][]string{"native": nil, "process": nil}
	if need("runsc") == nil {
		choices["gvisor"] = nil
	}
	if image := os.Getenv("SABLE_TEST_IMAGE"); image != "" {
		choices["docker"], choices["docker --runtime runsc"] = []string{"--image", image}, []string{"--image", image}
	}
	bare := []string{b.python, "-c"}
	bareMemory, err := idleMemory(bare)
	if err != nil {
		return err
	}
	for _, name := range []string{"process", "native", "gvisor", "docker", "docker --runtime runsc"} {
		flags, ok := choices[name]
		if !ok {
			continue
		}
		run := slices.Concat([]string{b.sable, "run", "--backend"}, strings.Fields(name), flags, []string{"-c"})
		times, err := medians(20, process(answer, append(run, snippet)...), process(answer, append(bare, snippet)...))
		if err != nil {
			return err
		}
		memory, err := idleMemory(run)
		if err != nil {
			return err
		}
		b.compare("start on "+name, times[0], "no sandbox", times[1], 0)
		b.report("memory on "+name, fmt.Sprintf("%.0f MiB", memory), fmt.Sprintf("%.0f MiB no sandbox", bareMemory), memory/bareMemory, "", true)
	}
	return nil
}

// idleMemory returns the mean proportional set size, in MiB, that one of ten waiting runs adds.
func idleMemory(argv []string) (float64, error) {
	const runs = 10
	before, _ := filepath.Glob("/proc/[0-9]*")
	for range runs {
		cmd := exec.Command(argv[0], append(slices.Clone(argv[1:]), "import sys; print(flush=True); sys.stdin.read()")...)
		stdin, _ := cmd.StdinPipe()
		stdout, _ := cmd.StdoutPipe()
		if err := cmd.Start(); err != nil {
			return 0, err
		}
		defer func() {
			stdin.Close()
			_ = cmd.Wait() // it has shown that it ran
		}()
		if _, err := bufio.NewReader(stdout).ReadByte(); err != nil {
			return 0, fmt.Errorf("%q did not start: %w", argv, err)
		}
	}
	after, _ := filepath.Glob("/proc/[0-9]*")
	kib := 0
	for _, dir := range after {
		if !slices.Contains(before, dir) {
			rollup, _ := os.ReadFile(dir + "/smaps_rollup")
			if fields := strings.Fields(string(rollup)); slices.Contains(fields, "Pss:") {
				n, _ := strconv.Atoi(fields[slices.Index(fields, "Pss:")+1])
				kib += n
			}
		}
	}
	return float64(kib) / 1024 / runs, nil
}
