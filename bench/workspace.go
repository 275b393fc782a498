//go:build linux

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

func init() { benchmarks["workspace"] = largeWorkspace }

// largeWorkspace times what 50,000 untouched files, in 1,000 folders, add to a run.
func largeWorkspace(b *bench) error {
	large, empty := filepath.Join(b.dir, "large"), filepath.Join(b.dir, "empty")
	defer os.RemoveAll(large)
	if err := os.Mkdir(empty, 0o755); err != nil {
		return err
	}
	for i := range 50_000 {
		dir := filepath.Join(large, strconv.Itoa(i/1000), strconv.Itoa(i/50))
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), fmt.Appendf(nil, "%1000d", i), 0o644); err != nil {
			return err
		}
	}
	run := func(dir string, flags ...string) func() error {
		return process(answer, append([]string{b.sable, "run", "--backend", "native", "--workspace", dir, "-c", snippet}, flags...)...)
	}
	times, err := medians(15, run(large), run(empty), run(large, "--review"))
	if err != nil {
		return err
	}
	b.report("a workspace of 50,000 files", ms(times[0]), ms(times[1])+" empty", float64(times[0])/float64(times[1]),
		"adds under 500 ms", times[0]-times[1] < 500*time.Millisecond)
	b.compare("the same with --review", times[2], "without", times[0], 0)
	return nil
}
