// Command summary runs `go test -json`, given as its arguments, and prints each
// package's outcome, the output of what failed, and what was skipped and why.
//
// With -rest FILE, it writes there the arguments with which go test runs the tests that testenv.Slow skipped.
package main

import (
	"bufio"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	"github.com/sable/sable/internal/testing/testenv"
)

type event struct {
	Action, Package, Test, Output string
	Elapsed                       float64
}

func main() {
	restFile := flag.String("rest", "", "a file for the arguments that run the slow tests")
	flag.Parse()
	cmd := exec.Command(flag.Arg(0), flag.Args()[1:]...)
	cmd.Stderr = os.Stderr
	events, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	var slow slowTests
	if err == nil {
		slow = summarise(events, os.Stdout)
		err = cmd.Wait()
	}
	if err == nil && *restFile != "" {
		err = os.WriteFile(*restFile, []byte(slow.arguments()), 0o644)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "the tests failed:", err)
		os.Exit(1)
	}
}

var logLine = regexp.MustCompile(`^\s+\S+\.go:\d+: (.*)`)

func summarise(events io.Reader, w io.Writer) (slow slowTests) {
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
		key, name := [2]string{e.Package, e.Test}, shortName(e.Package)
		switch {
		case e.Action == "start":
			slow.packages = append(slow.packages, e.Package)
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
			if reason == testenv.SlowReason {
				slow.add(e.Package, e.Test)
				e.Action = "slow"
			} else {
				skipped[reason] = append(skipped[reason], name+" "+e.Test)
			}
		}
		if e.Test != "" && slices.Contains([]string{"pass", "fail", "skip", "slow"}, e.Action) {
			counts[e.Action]++
			delete(output, key)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(skipped)) {
		fmt.Fprintf(w, "\nSkipped: %s\n  %s\n", reason, strings.Join(slices.Sorted(slices.Values(skipped[reason])), "\n  "))
	}
	slow.print(w)
	fmt.Fprintf(w, "\n%d passed, %d failed, %d skipped", counts["pass"], counts["fail"], counts["skip"])
	if counts["slow"] > 0 {
		fmt.Fprintf(w, ", %d %s", counts["slow"], testenv.SlowReason)
	}
	fmt.Fprintln(w)
	return slow
}

func shortName(pkg string) string { return strings.TrimPrefix(pkg, "github.com/sable/") }
