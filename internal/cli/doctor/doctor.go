// Package doctor finds out whether a back end works on this machine, and proves
// each of its guards with bounded probes against canaries of its own.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
)

// Report is what was found of one back end.
type Report struct {
	Backend string `json:"backend"`
	Works   bool   `json:"works"`
	// Problem has the cause and the remedy.
	Problem string      `json:"problem,omitempty"`
	Level   sable.Level `json:"level,omitempty"`
	Image   string      `json:"image,omitempty"`
	Guards  []Guard     `json:"guards"`
	// AsRoot is the same for root in a writable root. It is nil if the back end does not work, or has no such thing.
	AsRoot *Report `json:"as_root,omitempty"`
}

// Guard is the outcome of the probes of one guard.
type Guard struct {
	Name   string `json:"name"`
	State  State  `json:"state"`
	HeldBy string `json:"held_by,omitempty"` // if it is weakened
	Detail string `json:"detail,omitempty"`
}

// State says how a guard stood up to its probe.
type State string

// The states.
const (
	Holds    State = "holds"
	Weakened State = "weakened" // it held, by a weaker means than the kernel's
	Absent   State = "absent"   // nothing holds it, as the back end says itself
	Refused  State = "refused"  // the back end does not offer what it would guard
	Fails    State = "fails"    // it is claimed, and the probe got through or could not be run
)

// Examine makes sandboxes like base on a back end, and then the same for root. It returns an error only if ctx ends.
func Examine(ctx context.Context, name string, b sable.Backend, base sable.Spec) (Report, error) {
	report, err := examine(ctx, name, b, base)
	if err != nil || !report.Works || !capabilitiesOf(b).WritableRoot {
		return report, err
	}
	base.WritableRoot, base.User = true, "root"
	asRoot, err := examine(ctx, name, b, base)
	report.AsRoot = &asRoot
	return report, err
}

func examine(ctx context.Context, name string, backend sable.Backend, base sable.Spec) (Report, error) {
	report := Report{Backend: name, Guards: []Guard{}}
	base.Limits.Timeout = probeTimeout
	result, err := sable.Run(ctx, backend, base, sable.Code{Source: "print(2 + 2)"})
	if err == nil && result.Stdout != "4\n" {
		err = fmt.Errorf("python3 does not work in the sandbox (%s); try another --image", describe(result))
	}
	if err != nil {
		report.Problem = termsafe.Line(strings.ReplaceAll(errdefs.SpellingOf(ctx).Message(err), "\n", "; "), 1000)
		return report, ctx.Err()
	}
	report.Works, report.Level, report.Image = true, result.Isolation.Level, result.Isolation.Image

	for _, g := range guards {
		report.Guards = append(report.Guards, newProber(ctx, backend, base, result.Isolation).run(g))
	}
	for _, weak := range result.Isolation.Weakened { // those that no probe can try, such as emulation
		if !slices.ContainsFunc(report.Guards, func(g Guard) bool { return g.Name == weak.Guard }) {
			report.Guards = append(report.Guards, judge(weak.Guard, result.Isolation.Weakened, nil))
		}
	}
	return report, ctx.Err()
}

// Healthy reports whether some back end works and no claimed guard fails.
func Healthy(reports []Report) (healthy bool) {
	for _, r := range withRoots(reports) {
		healthy = healthy || r.Works
		for _, g := range r.Guards {
			if g.State == Fails {
				return false
			}
		}
	}
	return healthy
}

// withRoots puts after each report the one for root, under a name of its own.
func withRoots(reports []Report) (all []Report) {
	for _, r := range reports {
		all = append(all, r)
		if r.AsRoot != nil {
			all = append(all, *r.AsRoot)
			all[len(all)-1].Backend += " as root"
		}
	}
	return all
}

// judge gives the state of a guard, from the weaknesses that its sandboxes report and what got past it.
func judge(name string, weakened []sable.Weakness, breaches []string) Guard {
	guard := Guard{Name: name, State: Holds}
	for _, weak := range weakened {
		if weak.Guard == name {
			guard.State, guard.HeldBy, guard.Detail = Weakened, weak.HeldBy, weak.Detail
		}
	}
	switch {
	case guard.HeldBy == "nothing":
		guard.State = Absent
	case len(breaches) > 0:
		guard.State, guard.Detail = Fails, termsafe.Line(strings.Join(breaches, "; "), 500)
	}
	return guard
}

func describe(r *sable.Result) string {
	return fmt.Sprintf("%s, exit code %d: %s", r.Status, r.ExitCode, termsafe.Line(strings.TrimSpace(r.Stdout+r.Stderr), 200))
}
