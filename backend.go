package sable

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/image/owner"
	"github.com/sable/sable/internal/host/project"
	"github.com/sable/sable/internal/protocol"
)

// Backend isolates sandboxes. Get one from a back end's package, such
// as native, or from [Auto] or a [Pool]. It is opaque, and safe for concurrent use.
type Backend = backend.Choice

// Auto uses the first of the back ends that works on this machine and can give
// all that a [Spec] asks for, so list the cheapest first. It never uses one at
// LevelProcess or LevelHosted.
func Auto(backends ...Backend) Backend { return backend.FirstOf(backends) }

// Level is the strength of isolation.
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

// startedGuest is a guest that is running, with what its back end says of it.
type startedGuest struct {
	backend   backend.Backend
	instance  backend.Instance
	info      backend.Info
	can       backend.Capabilities
	isolation Isolation
	cache     *project.Cache // nil unless it is a project's, and can have one
}

// destroy is for one that no Sandbox has.
func (g *startedGuest) destroy() error {
	if g.info.Gate != nil {
		defer g.info.Gate.Close()
	}
	return g.instance.Destroy()
}

// choose starts the guest on the first candidate that will do.
func choose(ctx context.Context, be Backend, spec *Spec, plan backend.Plan, extras bootExtras) (*startedGuest, error) {
	candidates, auto := backend.Candidates(be)
	floor := spec.Isolation
	switch {
	case floor != "" && !slices.Contains(levels, floor):
		return nil, errdefs.Invalidf("%q is not an isolation level; use process, container, user-kernel, vm or hosted", floor)
	case len(candidates) == 0:
		return nil, errdefs.Invalidf("no back end was given; pass one, such as native.New()")
	case !auto:
		return start(ctx, candidates[0], spec, floor, plan, extras)
	}
	floor = cmp.Or(floor, LevelContainer)
	var reasons []error
	failed := map[string][]string{} // back ends by reason, since many share one, such as a missing guest
	for _, b := range candidates {
		if level := Level(b.Capabilities().Level); level == LevelProcess || level == LevelHosted || !level.meets(floor) {
			continue
		}
		guest, err := start(ctx, b, spec, floor, plan, extras)
		// Every back end needs room in SABLE_HOME, so the others' reasons would only hide that one.
		if errors.Is(err, statedir.ErrFull) || !errors.Is(err, ErrUnavailable) && !errors.Is(err, ErrUnsupported) {
			return guest, err
		}
		if failed[err.Error()] == nil {
			reasons = append(reasons, err)
		}
		failed[err.Error()] = append(failed[err.Error()], b.Name())
	}
	if len(reasons) == 0 {
		return nil, errdefs.Unavailablef("no back end that is chosen automatically gives %s isolation; name one with {Backend}, or lower {Isolation}", floor)
	}
	err := errdefs.Unavailablef("no back end can make this sandbox with %s isolation here", floor)
	for _, reason := range reasons {
		err = errdefs.Unavailablef("%v. %s: %v", err, strings.Join(slices.Compact(failed[reason.Error()]), ", "), reason)
	}
	return nil, err
}

func start(ctx context.Context, b backend.Backend, spec *Spec, floor Level, plan backend.Plan, extras bootExtras) (*startedGuest, error) {
	can := b.Capabilities()
	plan.Floor = string(floor)
	if plan.Image == "" {
		plan.Image = cmp.Or(can.DefaultImage, backend.DefaultImage)
		if can.HostImage {
			plan.Image = backend.HostImage
		}
	}
	if err := checkLevel(b, can.Level, floor); err != nil {
		return nil, err
	}
	if err := checkCapabilities(b.Name(), can, &plan); err != nil {
		return nil, err
	}
	if err := spec.Network.check(b.Name(), can); err != nil {
		return nil, err
	}
	if err := extras.packageLayers.mount(b.Name(), can, &plan); err != nil {
		return nil, err
	}
	cache, err := fitProject(ctx, spec, can, &plan)
	if err != nil {
		return nil, err
	}
	instance, err := startWithFolders(ctx, b, spec, &plan, extras.kept)
	if err != nil {
		cache.Release()
		return nil, statedir.Explain(err)
	}
	guest := &startedGuest{backend: b, instance: instance, info: instance.Info(), can: can, cache: cache}
	guest.isolation = Isolation{Backend: b.Name(), Level: Level(guest.info.Level), Image: plan.Image, Weakened: []Weakness{}}
	err = checkLevel(b, guest.info.Level, floor)
	for _, weak := range guest.info.Weakened {
		guest.isolation.Weakened = append(guest.isolation.Weakened, Weakness{Guard: weak.Guard, HeldBy: weak.HeldBy, Detail: weak.Detail})
		if err == nil && spec.Strict && !weak.Bounded && !slices.Contains(spec.AcceptWeakened, weak.Guard) {
			err = errdefs.Unavailablef("{Strict} refuses to start, because the %s guard is held by %s (%s); mend that, or run without {Strict}",
				weak.Guard, weak.HeldBy, weak.Detail)
		}
	}
	if err != nil {
		defer cache.Release()
		return nil, errors.Join(err, guest.destroy())
	}
	return guest, nil
}

func checkLevel(b backend.Backend, level string, floor Level) error {
	if Level(level).meets(floor) {
		return nil
	}
	return errdefs.Unsupportedf("the %s back end gives %s isolation, not %s; choose another {Backend}, or change {Isolation}", b.Name(), level, floor)
}

func checkCapabilities(name string, can backend.Capabilities, plan *backend.Plan) error {
	switch host := plan.Image == backend.HostImage; {
	case host && !can.HostImage:
		return errdefs.Unsupportedf("the %s back end cannot use the host image; name another with {Image}, or choose another {Backend}", name)
	case !host && !can.OCIImages:
		return errdefs.Unsupportedf("the %s back end has only the host image; leave {Image} out, or choose another {Backend}", name)
	case plan.WritableRoot && !can.WritableRoot:
		return errdefs.Unsupportedf("the %s back end has no writable root, and no user but %s; leave out {WritableRoot} and {User}, or choose another {Backend}", name, protocol.User)
	case plan.Step != nil && !can.Builds:
		return errdefs.Unsupportedf("the %s back end cannot build images; choose another {Backend}", name)
	case owner.IsBuilt(plan.Image) && !can.Builds:
		return errdefs.Unsupportedf("the %s back end cannot use an image that Sable has built; choose another {Backend}", name)
	case !host && plan.Python != nil:
		return errdefs.Unsupportedf("{Python} needs the host image, and the image is %s; leave one of them out, or choose another {Backend}", plan.Image)
	}
	for _, m := range plan.Mounts {
		if !can.Paths && m.Guest != protocol.Workspace && m.Guest != m.Host {
			return errdefs.Unsupportedf("the %s back end cannot show %s at another path; mount it at %[2]s, or choose another {Backend}", name, m.Host)
		}
	}
	return nil
}
