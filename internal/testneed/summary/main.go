// Command summary runs `go test -json`, given as its arguments, and prints each
// package's outcome, the output of what failed, and what was skipped and why.
package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

func main() {
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err == nil {
		summarise(events, os.Stdout)
		err = cmd.Wait()
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the tests failed:", err)
		os.Exit(1)
	}
}

var logLine = regexp.MustCompile(`^\s+\S+\.go:\d+: (.*)`)

func summarise(events io.Reader, w io.Writer) {
	output := map[[2]string][]string{} // of tests that have not ended
	skipped := map[string][]string{}   // by reason
	counts := map[string]int{}
	lines := bufio.NewScanner(events)
	for lines.Buffer(nil, 16<<20); lines.Scan(); {
		var e event
		if json.Unmarshal(lines.Bytes(), &e) != nil {
			fmt.Fprintln(w, lines.Text())
			continue
		}
		key, name := [2]string{e.Package, e.Test}, strings.TrimPrefix(e.Package, "github.com/sable/")
		switch {
		case e.Action == "build-output":
			fmt.Fprint(w, e.Output)
		case e.Action == "output" && !strings.HasPrefix(e.Output, "=== "):
			output[key] = append(output[key], e.Output)
		case e.Action == "fail":
			for other := range output {
				// A package that crashed or timed out leaves tests that never ended.
				if other == key || e.Test == "" && other[0] == e.Package {
					fmt.Fprint(w, strings.Join(output[other], ""))
					delete(output, other)
				}
			}
		case e.Action == "pass" && e.Test == "":
			fmt.Fprintf(w, "ok    %s (%.1fs)\n", name, e.Elapsed)
		case e.Action == "skip" && e.Test != "":
			reason := "no reason given"
			for _, line := range output[key] {
				if match := logLine.FindStringSubmatch(line); match != nil {
					reason = match[1]
				}
			}
			skipped[reason] = append(skipped[reason], name+" "+e.Test)
		}
		if e.Test != "" && slices.Contains([]string{"pass", "fail", "skip"}, e.Action) {
			counts[e.Action]++
			delete(output, key)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(skipped)) {
		fmt.Fprintf(w, "\nSkipped: %s\n  %s\n", reason, strings.Join(slices.Sorted(slices.Values(skipped[reason])), "\n  "))
	}
	fmt.Fprintf(w, "\n%d passed, %d failed, %d skipped\n", counts["pass"], counts["fail"], counts["skip"])
}
