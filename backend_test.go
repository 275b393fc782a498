package sable

import (
	"errors"
	"strings"
	"testing"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
)

func TestChoosingABackend(t *testing.T) {
	process, hosted := newFake("process", LevelProcess), newFake("hosted", LevelHosted)
	cheap, strong := newFake("cheap", LevelContainer), newFake("strong", LevelUserKernel)
	strong.can.OCIImages = true
	broken := newFake("broken", LevelContainer)
	broken.failure = errdefs.Unavailablef("it is down")
	alike := newFake("alike", LevelContainer)
	alike.failure = broken.failure
	picky := newFake("picky", LevelContainer)
	picky.failure = errdefs.Invalidf("bad mount")
	liar := newFake("liar", LevelVM)
	liar.level = LevelContainer
	weak := newFake("weak", LevelContainer)
	weak.weakened = []backend.Weakness{{Guard: "pids", Bounded: true}, {Guard: "memory", HeldBy: "watchdog"}}
	auto := func(fakes ...*fakeBackend) Backend {
		var list []Backend
		for _, f := range fakes {
			list = append(list, f.backend())
		}
		return Auto(list...)
	}

	for name, c := range map[string]struct {
		backend Backend
		spec    Spec
		want    string // the back end, or part of the error
		err     error
	}{
		"the cheapest that works":       {auto(process, hosted, broken, cheap, strong), Spec{}, "cheap", nil},
		"never process":                 {auto(process, cheap), Spec{Isolation: LevelProcess}, "cheap", nil},
		"the floor":                     {auto(cheap, strong), Spec{Isolation: LevelUserKernel}, "strong", nil},
		"no fall-back below the floor":  {auto(cheap, strong, hosted), Spec{Isolation: LevelVM}, "vm isolation", ErrUnavailable},
		"none below the default floor":  {auto(broken, process), Spec{}, "broken: it is down", ErrUnavailable},
		"a shared reason is given once": {auto(broken, alike), Spec{}, "here. broken, alike: it is down", ErrUnavailable},
		"never hosted":                  {auto(hosted, strong), Spec{Isolation: LevelHosted}, "hosted isolation", ErrUnavailable},
		"the level that was given":      {auto(liar), Spec{Isolation: LevelVM}, "gives container", ErrUnavailable},
		"a named image is kept":         {auto(cheap, strong), Spec{Image: "python:3"}, "strong", nil},
		"bad input ends the search":     {auto(picky, cheap), Spec{}, "bad mount", ErrInvalid},
		"naming one sets the floor":     {process.backend(), Spec{}, "process", nil},
		"a named one below the floor":   {cheap.backend(), Spec{Isolation: LevelVM}, "not vm", ErrUnsupported},
		"hosted satisfies only itself":  {hosted.backend(), Spec{Isolation: LevelContainer}, "not container", ErrUnsupported},
		"an unknown level":              {cheap.backend(), Spec{Isolation: "jail"}, "jail", ErrInvalid},
		"no back end":                   {Backend{}, Spec{}, "native.New", ErrInvalid},
		"strict":                        {weak.backend(), Spec{Strict: true}, "memory", ErrUnavailable},
		"strict with the guard allowed": {weak.backend(), Spec{Strict: true, AcceptWeakened: []string{"memory"}}, "weak", nil},
		"strict looks further":          {auto(weak, strong), Spec{Strict: true}, "strong", nil},
	} {
		box, err := Open(t.Context(), c.backend, c.spec)
		if !errors.Is(err, c.err) || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %v with %q", name, err, c.err, c.want)
		} else if err == nil && box.Isolation().Backend != c.want {
			t.Errorf("%s: got %s, want %s", name, box.Isolation().Backend, c.want)
		}
		if box != nil {
			box.Close()
		}
	}
	for _, f := range []*fakeBackend{cheap, strong, liar, weak} {
		if f.started.Load() != f.destroyed.Load() {
			t.Errorf("%s: %d started, %d destroyed", f.name, f.started.Load(), f.destroyed.Load())
		}
	}
}

func TestStoppingAnInterpreterOfNoLanguageIsRefused(t *testing.T) {
	fake := newFake("fake", LevelContainer)
	sandbox, err := Open(t.Context(), fake.backend(), Spec{})
	if err != nil {
		t.Fatal(err)
	}
	defer sandbox.Close()
	if err := sandbox.StopInterpreter(t.Context(), "ruby", ""); !errors.Is(err, ErrInvalid) {
		t.Errorf("got %v", err)
	}
}
