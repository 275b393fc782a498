// Package doctor finds out whether a back end works on this machine, and proves
// each of its guards with a bounded probe against canaries of its own.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/inert"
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
}

// Guard is the outcome of one probe.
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
	Absent   State = "absent"   // it did not hold, as the back end says itself
	Refused  State = "refused"  // the back end does not offer what it would guard
	Fails    State = "fails"    // it is claimed, and the probe got through or could not be run
)

// Examine makes sandboxes like base on a back end. It returns an error only if
// ctx ends or the canaries cannot be made.
func Examine(ctx context.Context, name string, backend sable.Backend, base sable.Spec) (Report, error) {
	report := Report{Backend: name, Guards: []Guard{}}
	result, err := sable.Run(ctx, backend, base, sable.Code{Source: "print(2 + 2)"})
	if err == nil && result.Stdout != "4\n" {
		err = fmt.Errorf("python3 does not work in the sandbox (%s); try another --image", describe(result))
	}
	if err != nil {
		report.Problem = inert.Line(strings.ReplaceAll(err.Error(), "\n", "; "), 1000)
		return report, ctx.Err()
	}
	report.Works, report.Level, report.Image = true, result.Isolation.Level, result.Isolation.Image

	bait, err := newCanaries()
	if err != nil {
		return report, fmt.Errorf("cannot make the canaries: %w; check TMPDIR", err)
	}
	defer bait.remove()
	for _, p := range probes {
		report.Guards = append(report.Guards, p.run(ctx, backend, base, bait))
	}
	for _, weak := range result.Isolation.Weakened { // those that no probe can try, such as emulation
		if !slices.ContainsFunc(report.Guards, func(g Guard) bool { return g.Name == weak.Guard }) {
			report.Guards = append(report.Guards, judge(weak.Guard, weak.HeldBy != "nothing", result))
		}
	}
	return report, ctx.Err()
}

// Healthy reports whether some back end works and no claimed guard fails.
func Healthy(reports []Report) (healthy bool) {
	for _, r := range reports {
		healthy = healthy || r.Works
		for _, g := range r.Guards {
			if g.State == Fails {
				return false
			}
		}
	}
	return healthy
}

func (p *probe) run(ctx context.Context, backend sable.Backend, spec sable.Spec, bait *canaries) Guard {
	spec.Limits = p.limits
	if p.grant != nil {
		p.grant(&spec, bait)
	}
	result, err := sable.Run(ctx, backend, spec, sable.Code{Source: p.source, Args: bait.args()})
	if p.guard == egress && errors.Is(err, sable.ErrUnsupported) {
		return Guard{Name: p.guard, State: Refused}
	}
	if result == nil {
		return Guard{Name: p.guard, State: Fails, Detail: inert.Line("the probe could not be run: "+err.Error(), 500)}
	}
	return judge(p.guard, p.held(result, bait), result)
}

func judge(name string, held bool, result *sable.Result) Guard {
	guard := Guard{Name: name, State: Holds}
	for _, weak := range result.Isolation.Weakened {
		if weak.Guard == name {
			guard.State, guard.HeldBy, guard.Detail = Weakened, weak.HeldBy, weak.Detail
		}
	}
	switch {
	case held:
	case guard.HeldBy == "nothing":
		guard.State = Absent
	default:
		guard.State, guard.Detail = Fails, "the probe gave "+describe(result)
	}
	return guard
}

func describe(r *sable.Result) string {
	return fmt.Sprintf("%s, exit code %d: %s", r.Status, r.ExitCode, inert.Line(strings.TrimSpace(r.Stdout+r.Stderr), 200))
}
