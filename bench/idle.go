//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/sable/sable/internal/api"
)

func init() { benchmarks["idle"] = manyIdle }

const mostIdleMiB = 10

// manyIdle makes sandboxes one after another, forked as by default but with none made
// ahead, and keeps them. A start lasts until a first cell has answered. The memory
// is what the server and all its processes gain.
func manyIdle(b *bench) (err error) {
	count := scaled(1000)
	free, err := kibibytes("/proc/meminfo", "MemAvailable:")
	switch {
	case err != nil:
		return err
	case os.Geteuid() != 0:
		return fmt.Errorf("%w: it needs root, to read the guests' memory", errMissing)
	case free>>10 < count*mostIdleMiB*5/4:
		return fmt.Errorf("%w: it needs %d MiB of free memory", errMissing, count*mostIdleMiB*5/4)
	}
	server, err := b.serveTemplate("native", "pool: 0, preload: [sys]", count+roomy) // a preload keeps the zygote
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	before, _, err := treeMemory(server.PID)
	if err != nil {
		return err
	}
	ctx := context.Background()
	var ids []string
	var starts []time.Duration
	cell := func(i int, code string) error {
		result, err := server.client.Sandbox(ids[i]).Run(ctx, api.Cell{Source: api.Source{Code: code}}, nil)
		return expect(result, err, 0, fmt.Sprintln(i))
	}
	for i := range count {
		start := time.Now()
		made, err := server.client.Create(ctx, api.Setup{})
		if err == nil {
			ids = append(ids, made.ID)
			err = cell(i, fmt.Sprintf("n = %d; print(n)", i))
		}
		if err != nil {
			return fmt.Errorf("sandbox %d: %w", i+1, err)
		}
		starts = append(starts, time.Since(start))
	}
	time.Sleep(time.Second)
	after, processes, err := treeMemory(server.PID)
	if err != nil {
		return err
	} else if processes < 2*count {
		return fmt.Errorf("only %d processes were found for %d guests and their Pythons", processes, count)
	}
	for i := range count { // each Python was alive when it was measured
		if err := cell(i, "print(n)"); err != nil {
			return fmt.Errorf("sandbox %d, after its rest: %w", i+1, err)
		}
	}
	each := float64(after-before) / 1024 / float64(count)
	b.report(fmt.Sprintf("PSS of each of %d idle sandboxes", count), fmt.Sprintf("%.1f MiB", each), fmt.Sprint(mostIdleMiB, " MiB"), each/mostIdleMiB, "at most 1", each <= mostIdleMiB)
	// One start is too noisy to judge. The 10th is the middle one of the first 19.
	window := min(19, count/2)
	b.compare(fmt.Sprintf("start of the last %d of %d", window, count), median(starts[count-window:]), fmt.Sprint("the first ", window), median(starts[:window]), 1.5)
	return nil
}

// treeMemory returns the proportional set size, in KiB, of a process and its descendants, and their number.
func treeMemory(root int) (kib, processes int, _ error) {
	children := map[int][]int{}
	all, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range all {
		text, _ := os.ReadFile(path) // it may have ended
		var pid, parent int
		var state string
		stat := string(text)
		if _, err := fmt.Sscan(stat, &pid); err == nil {
			_, _ = fmt.Sscan(stat[strings.LastIndexByte(stat, ')')+1:], &state, &parent)
			children[parent] = append(children[parent], pid)
		}
	}
	for queue := []int{root}; len(queue) > 0; queue = append(queue[1:], children[queue[0]]...) {
		n, err := kibibytes(fmt.Sprintf("/proc/%d/smaps_rollup", queue[0]), "\nPss:")
		switch {
		case err == nil:
			kib, processes = kib+n, processes+1
		case !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESRCH):
			return 0, 0, err
		}
	}
	return kib, processes, nil
}

func kibibytes(path, field string) (n int, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(string(text), field)
	if _, err := fmt.Sscan(rest, &n); err != nil {
		return 0, fmt.Errorf("%s has no %q: %w", path, field, err)
	}
	return n, nil
}
