package sable

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/wall"
)

// Backend puts a wall around sandboxes. Get one from a back end's package, such
// as native, or from [Auto] or a [Pool]. It is opaque, and safe for concurrent use.
type Backend = wall.Choice

// Auto uses the first of the back ends that works on this machine and can give
// all that a [Spec] asks for, so list the cheapest first. It never uses one at
// LevelProcess or LevelHosted.
func Auto(backends ...Backend) Backend { return wall.FirstOf(backends) }

// Level is the strength of a wall.
type Level string

// The first four levels are in rising order. LevelHosted satisfies only itself.
const (
	LevelProcess    Level = "process"
	LevelContainer  Level = "container"
	LevelUserKernel Level = "user-kernel"
	LevelVM         Level = "vm"
	LevelHosted     Level = "hosted"
)

var levels = []Level{LevelProcess, LevelContainer, LevelUserKernel, LevelVM, LevelHosted}

func (l Level) meets(floor Level) bool {
	if floor == "" || l == floor {
		return true
	}
	return l != LevelHosted && slices.Index(levels, l) > slices.Index(levels, floor)
}

// walled is a guest that has been started.
type walled struct {
	backend   wall.Backend
	instance  wall.Instance
	info      wall.Info
	can       wall.Capabilities
	isolation Isolation
}

// choose starts the guest on the first candidate that will do.
func choose(ctx context.Context, backend Backend, spec *Spec, plan wall.Plan) (*walled, error) {
	candidates, auto := wall.Candidates(backend)
	floor := spec.Isolation
	switch {
	case floor != "" && !slices.Contains(levels, floor):
		return nil, fault.Invalidf("%q is not an isolation level; use process, container, user-kernel, vm or hosted", floor)
	case len(candidates) == 0:
		return nil, fault.Invalidf("no back end was given; pass one, such as native.New()")
	case !auto:
		return start(ctx, candidates[0], spec, floor, plan)
	}
	floor = cmp.Or(floor, LevelContainer)
	var reasons []string
	failed := map[string][]string{} // back ends by reason, since many share one, such as a missing guest
	for _, b := range candidates {
		if level := Level(b.Capabilities().Level); level == LevelProcess || level == LevelHosted || !level.meets(floor) {
			continue
		}
		w, err := start(ctx, b, spec, floor, plan)
		if !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrUnsupported) {
			return w, err
		}
		reason := err.Error()
		if failed[reason] == nil {
			reasons = append(reasons, reason)
		}
		failed[reason] = append(failed[reason], b.Name())
	}
	for i, reason := range reasons {
		reasons[i] = strings.Join(slices.Compact(failed[reason]), ", ") + ": " + reason
	}
	if len(reasons) == 0 {
		return nil, fault.Unavailablef("no back end that is chosen automatically gives %s isolation; name one with --backend, or lower --isolation", floor)
	}
	return nil, fault.Unavailablef("no back end can make this sandbox with %s isolation here. %s", floor, strings.Join(reasons, ". "))
}

func start(ctx context.Context, b wall.Backend, spec *Spec, floor Level, plan wall.Plan) (*walled, error) {
	can := b.Capabilities()
	plan.Floor = string(floor)
	if plan.Image == "" {
		if plan.Image = cmp.Or(can.DefaultImage, wall.DefaultImage); can.HostImage {
			plan.Image = wall.HostImage
		}
	}
	if err := cmp.Or(checkLevel(b, can.Level, floor), checkCapabilities(b.Name(), can, &plan), spec.Network.check(b.Name(), can)); err != nil {
		return nil, err
	}
	instance, err := startOnView(ctx, b, &plan)
	if err != nil {
		return nil, err
	}
	w := &walled{backend: b, instance: instance, info: instance.Info(), can: can}
	w.isolation = Isolation{Backend: b.Name(), Level: Level(w.info.Level), Image: plan.Image, Weakened: []Weakness{}}
	err = checkLevel(b, w.info.Level, floor)
	for _, weak := range w.info.Weakened {
		w.isolation.Weakened = append(w.isolation.Weakened, Weakness{Guard: weak.Guard, HeldBy: weak.HeldBy, Detail: weak.Detail})
		if err == nil && spec.Strict && !weak.Bounded && !slices.Contains(spec.AcceptWeakened, weak.Guard) {
			err = fault.Unavailablef("--strict refuses to start, because the %s guard is held by %s (%s); mend that, or run without --strict",
				weak.Guard, weak.HeldBy, weak.Detail)
		}
	}
	if err != nil {
		return nil, errors.Join(err, instance.Destroy())
	}
	return w, nil
}

func checkLevel(b wall.Backend, level string, floor Level) error {
	if Level(level).meets(floor) {
		return nil
	}
	return fault.Unsupportedf("the %s back end gives %s isolation, not %s; choose another --backend, or change --isolation", b.Name(), level, floor)
}

func checkCapabilities(name string, can wall.Capabilities, plan *wall.Plan) error {
	switch host := plan.Image == wall.HostImage; {
	case host && !can.HostImage:
		return fault.Unsupportedf("the %s back end cannot use the host image; name another with --image, or choose another --backend", name)
	case !host && !can.OCIImages:
		return fault.Unsupportedf("the %s back end has only the host image; leave --image out, or choose another --backend", name)
	case !host && plan.Python != nil:
		return fault.Unsupportedf("--python needs the host image, and the image is %s; leave one of them out, or choose another --backend", plan.Image)
	}
	for _, m := range plan.Mounts {
		if !can.Paths && m.Guest != wall.Workspace && m.Guest != m.Host {
			return fault.Unsupportedf("the %s back end cannot show %s at another path; mount it at %[2]s, or choose another --backend", name, m.Host)
		}
	}
	return nil
}
