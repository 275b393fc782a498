package main

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// CI runs the slow tests from this list, so one that is missing from it would never run.
func TestEverySlowTestIsListedForTheRest(t *testing.T) {
	var events bytes.Buffer
	emit := func(e event) {
		if err := json.NewEncoder(&events).Encode(e); err != nil {
			t.Fatal(err)
		}
	}
	for _, pkg := range []string{"z", "quick", "a"} {
		emit(event{Action: "start", Package: pkg})
	}
	for _, skip := range [][3]string{
		{"a", "TestWhole", testenv.SlowReason},
		{"z", "TestSuite/one", testenv.SlowReason},
		{"z", "TestSuite/two", testenv.SlowReason},
		{"quick", "TestOther", "needs a daemon"},
	} {
		emit(event{Action: "output", Package: skip[0], Test: skip[1], Output: "    x_test.go:1: " + skip[2] + "\n"})
		emit(event{Action: "skip", Package: skip[0], Test: skip[1]})
	}
	var out strings.Builder
	slow := summarise(&events, &out)
	if got, want := slow.arguments(), "-run=^(TestSuite|TestWhole)$ z a\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	for _, want := range []string{"needs a daemon\n  quick TestOther\n", "  a TestWhole\n  z TestSuite (2 cases)\n", "1 skipped, 3 left to make test-all\n"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the summary lacks %q:\n%s", want, &out)
		}
	}
}
