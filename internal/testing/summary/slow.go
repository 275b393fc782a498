package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
)

// slowTests are the tests that testenv.Slow skipped, whole or in part.
type slowTests struct {
	packages []string                  // all that were tested, in the order given to go test
	cases    map[string]map[string]int // by package and top-level test, how many subtests were skipped; 0 for the whole test
}

func (s *slowTests) add(pkg, test string) {
	if s.cases == nil {
		s.cases = map[string]map[string]int{}
	}
	if s.cases[pkg] == nil {
		s.cases[pkg] = map[string]int{}
	}
	top, _, isSubtest := strings.Cut(test, "/")
	if isSubtest {
		s.cases[pkg][top]++
	} else {
		s.cases[pkg][top] = 0
	}
}

// print gives each package a line.
func (s *slowTests) print(w io.Writer) {
	if len(s.cases) > 0 {
		fmt.Fprintln(w, "\nLeft to `make test-all`:")
	}
	for _, pkg := range slices.Sorted(maps.Keys(s.cases)) {
		tests := slices.Sorted(maps.Keys(s.cases[pkg]))
		for i, test := range tests {
			if count := s.cases[pkg][test]; count > 0 {
				tests[i] = fmt.Sprintf("%s (%d cases)", test, count)
			}
		}
		fmt.Fprintf(w, "  %s %s\n", shortName(pkg), strings.Join(tests, ", "))
	}
}

// arguments are those with which go test runs the tests. It takes one pattern for all
// packages, so this names top-level tests, whose quick cases then run again.
func (s *slowTests) arguments() string {
	var packages, tests []string
	for _, pkg := range s.packages {
		if s.cases[pkg] != nil {
			packages = append(packages, pkg)
			tests = slices.AppendSeq(tests, maps.Keys(s.cases[pkg]))
		}
	}
	slices.Sort(tests)
	return fmt.Sprintf("-run=^(%s)$ %s\n", strings.Join(slices.Compact(tests), "|"), strings.Join(packages, " "))
}
