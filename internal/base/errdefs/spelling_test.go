package errdefs

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
)

var flags = Spelling(func(field string) string { return "--" + strings.ToLower(field) })

func TestOptionsAreSpelledThroughWrappers(t *testing.T) {
	small := Invalidf("%d is too small; raise {Memory}", 1)
	const plain, spelled = "1 is too small; raise Memory", "1 is too small; raise --memory"
	for name, wrap := range map[string]func(error) error{
		"alone":    func(err error) error { return err },
		"wrapped":  func(err error) error { return fmt.Errorf("a: %w (b)", err) },
		"two %w":   func(err error) error { return fmt.Errorf("%w: %w", fs.ErrExist, err) },
		"joined":   func(err error) error { return errors.Join(err, fs.ErrExist, fmt.Errorf("again: %w", err)) },
		"classed":  func(err error) error { return Unavailablef("a: %v", fmt.Errorf("b: %w", err)) },
		"a struct": func(err error) error { return &fs.PathError{Op: "open", Path: "x", Err: err} },
	} {
		err := wrap(small)
		if got, want := err.Error(), wrap(errors.New(plain)).Error(); got != want {
			t.Errorf("%s: Error gives %q, not %q", name, got, want)
		}
		if got, want := flags.Message(err), wrap(errors.New(spelled)).Error(); got != want {
			t.Errorf("%s: Message gives %q, not %q", name, got, want)
		}
		if got := slices.Compact(Options(err)); !slices.Equal(got, []string{"Memory"}) {
			t.Errorf("%s: the option is %q", name, got)
		}
	}
}

func TestOtherTextIsNeverAnOption(t *testing.T) {
	const input = "{Disk} Memory %s"
	remedy := Invalidf("raise {Memory}")
	for want, err := range map[string]error{
		input + "; raise --memory":           Invalidf("%s; %s", input, Text("raise {Memory}")),
		input + ": raise --memory":           fmt.Errorf("%s: %w", input, remedy),
		input + " and --memory":              Invalidf("%w and {Memory}", errors.New(input)),
		`write {} or {"a": {1}} in --memory`: Invalidf(`write {} or {"a": {1}} in {Memory}`),
		"raise Memory: raise Memory":         fmt.Errorf("%s: %w", "raise Memory", remedy),
	} {
		if got := flags.Message(err); got != want || !slices.Equal(Options(err), []string{"Memory"}) {
			t.Errorf("got %q and the option %q; want %q", got, Options(err), want)
		}
	}
	if got := Options(Invalidf("%s", input)); got != nil {
		t.Errorf("an argument was taken for the option %q", got)
	}
}

func TestAnErrorMatchesItsClassAndItsCause(t *testing.T) {
	err := Invalidf("{Python}: %w", fs.ErrNotExist)
	if !errors.Is(err, ErrInvalid) || !errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrLost) {
		t.Errorf("%v matches the wrong errors", err)
	}
}
