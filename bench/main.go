//go:build linux

// Command bench measures Sable against what it stands in for. Every figure is a
// ratio of two things measured in turn in one run, so run it on a quiet machine.
//
//	rigs/docker make bench   all but the soaks, and the chart
//	make bench ONLY=start    those whose name matches; ONLY=soak for the soaks
//	make bench SCALE=0.01    with a hundredth of the rounds, to see that they run
package main

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// benchmarks holds each benchmark by name. Each file adds its own.
var benchmarks = map[string]func(*bench) error{}

// errMissing marks a benchmark that this machine cannot run. Wrap it with what is needed.
var errMissing = errors.New("not run")

// bench is one run.
type bench struct {
	sable  string // the program
	python string // the one that the host image has
	dir    string // for files; SABLE_HOME is in it
	table  *tabwriter.Writer
	missed int
	bars   map[bar]time.Duration
}

func main() {
	bin, only := flag.String("bin", "bin", "the folder of sable and sable-guest"), flag.String("only", "", "a pattern for the benchmarks to run")
	chart := flag.String("chart", "", "a file for the chart of times to a result, which is written if the run has them all")
	flag.Float64Var(&scale, "scale", 1, "a factor for the counts of rounds and of sandboxes")
	flag.Parse()
	if err := run(*bin, *only, *chart); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(bin, only, chart string) (err error) {
	if !(scale > 0) {
		return fmt.Errorf("the scale is %g; give a number above zero", scale)
	}
	pattern, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	b := &bench{python: "/usr/bin/python3", table: tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), bars: map[bar]time.Duration{}}
	if b.sable, err = filepath.Abs(filepath.Join(bin, "sable")); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "sable-bench-"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	os.Setenv("SABLE_GUEST", b.sable+"-guest")
	fmt.Fprintln(b.table, "Work\tSable\tBaseline\tRatio\tTarget\t")
	for _, name := range slices.Sorted(maps.Keys(benchmarks)) {
		if !pattern.MatchString(name) || only == "" && strings.HasPrefix(name, "soak") {
			continue
		}
		fmt.Fprintln(os.Stderr, "measuring", name)
		os.Setenv("SABLE_HOME", filepath.Join(b.dir, "home-"+name))
		begun := time.Now()
		if failure := benchmarks[name](b); errors.Is(failure, errMissing) {
			fmt.Fprintf(os.Stderr, "%s: %v\n", name, failure)
		} else if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, failure))
		}
		err = errors.Join(err, b.table.Flush()) // so that an interrupted run keeps its rows
		fmt.Fprintln(os.Stderr, name, "took", time.Since(begun).Round(time.Second))
	}
	if chart != "" {
		err = errors.Join(err, b.writeChart(chart))
	}
	if b.missed > 0 {
		err = errors.Join(err, fmt.Errorf("%d targets were missed", b.missed))
	}
	return err
}

// report adds a row. target is empty for a figure that has none.
func (b *bench) report(work, ours, baseline string, ratio float64, target string, met bool) {
	verdict := ""
	if target != "" && met {
		verdict = "met"
	} else if target != "" {
		verdict, b.missed = "MISSED", b.missed+1
	}
	fmt.Fprintf(b.table, "%s\t%s\t%s\t%.2f\t%s\t%s\n", work, ours, baseline, ratio, target, verdict)
}
