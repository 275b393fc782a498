//go:build linux

package main

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/cleanup"
)

// watch samples what a server holds while it has no client, and no sandbox but its pools'.
type watch struct {
	proc    string
	before  map[string]bool // the cgroups of other sandboxes on the machine
	samples []holding
}

type holding struct {
	memoryKiB, descriptors, mounts, cgroups int
}

func (h holding) String() string {
	return fmt.Sprintf("at rest %d MiB, %d descriptors, %d mounts, %d cgroups", h.memoryKiB>>10, h.descriptors, h.mounts, h.cgroups)
}

func newWatch(pid int, before map[string]bool) *watch {
	return &watch{proc: fmt.Sprint("/proc/", pid), before: before}
}

func sandboxCgroups() map[string]bool {
	found := map[string]bool{}
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() && strings.HasPrefix(entry.Name(), cleanup.Prefix) && entry.Name() != cleanup.Prefix+"host" {
			found[path] = true
			return fs.SkipDir
		}
		return nil
	})
	return found
}

// cgroups counts only those that outlast a pause, in which closed connections go too.
func (w *watch) cgroups() int {
	early := sandboxCgroups()
	time.Sleep(2 * time.Second)
	left := sandboxCgroups()
	maps.DeleteFunc(left, func(path string, _ bool) bool { return w.before[path] || !early[path] })
	return len(left)
}

func (w *watch) sample() (h holding, err error) {
	h.cgroups = w.cgroups()
	status, statusErr := os.ReadFile(w.proc + "/status")
	mounts, mountsErr := os.ReadFile(w.proc + "/mountinfo")
	descriptors, err := os.ReadDir(w.proc + "/fd")
	_, memory, _ := strings.Cut(string(status), "RssAnon:")
	_, scanErr := fmt.Sscan(memory, &h.memoryKiB)
	if err := cmp.Or(statusErr, mountsErr, err, scanErr); err != nil {
		return h, fmt.Errorf("cannot see what the server holds: %w", err)
	}
	h.descriptors, h.mounts = len(descriptors), bytes.Count(mounts, []byte("\n"))
	w.samples = append(w.samples, h)
	return h, nil
}

// report compares the last three rounds with the three after the first, which warms the
// server up. The server must have stopped.
func (w *watch) report(b *bench, warm bool) {
	ends := func(of func(holding) int) (early, late int) {
		median := func(three []holding) int {
			return slices.Sorted(slices.Values([]int{of(three[0]), of(three[1]), of(three[2])}))[1]
		}
		return median(w.samples[1:]), median(w.samples[len(w.samples)-3:])
	}
	row := func(what, unit string, early, late int, target string, met bool) {
		b.report("soak: the server's "+what, fmt.Sprint(late, unit, " late"), fmt.Sprint(early, unit, " early"), float64(max(late, 1))/float64(max(early, 1)), target, met)
	}
	early, late := ends(func(h holding) int { return h.memoryKiB })
	if warm {
		row("memory", " KiB", early, late, "at most 1.25", float64(late) <= 1.25*float64(early))
	} else {
		row("memory, in a run too short to judge it", " KiB", early, late, "", false)
	}
	early, late = ends(func(h holding) int { return h.descriptors })
	row("descriptors", "", early, late, "no more", late <= early)
	early, late = ends(func(h holding) int { return h.mounts })
	row("mounts", "", early, late, "no more", late <= early)
	early, late = ends(func(h holding) int { return h.cgroups })
	row("cgroups, which its pools hold", "", early, late, "no more", late <= early)
	left := w.cgroups()
	row("cgroups once it has stopped", "", early, left, "none", left == 0)
}
