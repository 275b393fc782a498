package sable

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/sable/sable/internal/egress"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/mirror"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/packages"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// layer is one that a sandbox wants.
//
// Which layer fits depends on what the image's name and the interpreter's path
// stand for today, and only a running sandbox can tell that on every back end. So
// one is started with the likeliest layer, and is asked before any code runs.
type layer struct {
	key     packages.Key
	id      string          // of the one that fits, once that is known
	program string          // the interpreter's path, likewise
	held    *packages.Layer // the one that the sandbox has, if any
}

type layers []*layer

// fittings are what packages add to a start. The zero value adds nothing.
type fittings struct {
	layers  layers
	gateway func(*egress.Config) // an installer's
	output  *mounts.Mount        // where an installer's workspace is copied to
}

func (spec *Spec) layers(plan *wall.Plan) (all layers, err error) {
	wants, err := packages.Set(spec.Packages).Wants()
	if err != nil || len(wants) == 0 {
		return nil, err
	}
	gateway, err := egress.New(egress.Config{Allow: spec.Packages.AllowHosts}) // so that a bad rule shows whatever is cached
	if err != nil {
		return nil, err
	}
	gateway.Close()
	for _, want := range wants {
		l := &layer{key: packages.Key{Want: want}}
		if want.Kind == packages.Pip && plan.Python != nil {
			l.key.Python = plan.Python.Path
		}
		all = append(all, l)
	}
	return all, nil
}

// launchWithLayers is launch for a sandbox that has packages. It installs those that no layer has yet.
func launchWithLayers(ctx context.Context, backend Backend, spec Spec, plan wall.Plan, all layers) (*Sandbox, error) {
	for round := range 3 {
		s, err := boot(ctx, wall.Wrapped(backend, all.wrap), spec, plan, fittings{layers: all})
		if err != nil {
			all.release()
			return nil, err
		}
		var missing layers
		for _, l := range all {
			if l.id, l.program, err = s.identify(ctx, l.key); err != nil {
				return nil, errors.Join(err, s.discard())
			} else if l.held == nil || l.held.ID != l.id || round == 0 && packages.IsRefreshing(ctx) {
				missing = append(missing, l)
			}
		}
		// A parent has mounted its pool's layers once and for all.
		if _, forked := s.backend.(wall.Parent); forked && (len(missing) > 0 || !slices.EqualFunc(s.plan.Mounts, plan.Mounts, sameFolder)) {
			return nil, errors.Join(fault.Invalidf("the pool's packages have changed"), s.discard())
		}
		if len(missing) == 0 {
			for _, l := range all {
				if l.held.Use(); !packages.Set(spec.Packages).Scripted(l.key.Kind) {
					l.held.Keep()
				}
			}
			return s, nil
		}
		if err := s.discard(); err != nil {
			return nil, err
		}
		for _, l := range missing {
			if err := install(ctx, s, l); err != nil {
				return nil, err
			}
		}
	}
	return nil, fault.Unavailablef("the image or the layer of packages changed each time that a sandbox was started with it; name the image by its digest, or try again")
}

// identify returns the ID of the layer that fits the sandbox, and the path of its interpreter.
func (s *Sandbox) identify(ctx context.Context, key packages.Key) (id, program string, err error) {
	name := cmp.Or(key.Python, languages[Python].program)
	if key.Kind == packages.NPM {
		name = languages[JavaScript].program
	}
	// The caller's variables have no say, or one tenant could choose what another's layer is built with.
	call := &wire.Call{Argv: []wire.Text{wire.Text(name)}, Env: environ(baseEnv(&Spec{}, &s.plan, &s.info))}
	var found wire.Program
	if err := s.ask(ctx, &wire.Request{Op: wire.OpIdentify, Call: call}, &found); err != nil {
		return "", "", err
	} else if found.Path == "" {
		return "", "", fault.Invalidf("the image %s has no %s, so it cannot use packages from %s; choose an --image that has it", key.Image, name, key.Kind)
	}
	return key.ID(s.info.ImageID + " " + found.Stamp), string(found.Path), nil
}

// layered is a back end whose sandboxes get layers.
type layered struct {
	wall.Backend
	layers layers
}

func (all layers) wrap(b wall.Backend) wall.Backend { return layered{b, all} }

func (b layered) Start(ctx context.Context, plan *wall.Plan) (wall.Instance, error) {
	can := b.Capabilities()
	if !can.Network || !can.Paths {
		return nil, fault.Unsupportedf("the %s back end cannot have packages, since it has no network to install them over and no paths of its own to show them at; "+
			"install them in a venv and name its interpreter with --python, or choose another --backend", b.Name())
	}
	if err := b.layers.acquire(Isolation{Backend: b.Name(), Level: Level(can.Level), Image: plan.Image}); err != nil {
		return nil, err
	}
	for _, l := range b.layers {
		if dir := l.key.Guest(); slices.ContainsFunc(plan.Mounts, func(m mounts.Mount) bool {
			return !m.Sealed && (mounts.Within(m.Guest, dir) || mounts.Within(dir, m.Guest))
		}) {
			return nil, fault.Invalidf("cannot mount at %s, because the %s packages go there; choose another guest path", dir, l.key.Kind)
		}
	}
	plan.Mounts = b.layers.among(plan.Mounts)
	return b.Backend.Start(ctx, plan)
}

// acquire takes hold of those that exist for such a wall.
func (all layers) acquire(at Isolation) error {
	store, err := packages.Open()
	if err != nil {
		return err
	}
	all.release()
	for _, l := range all {
		l.key.Image, l.key.Aside = at.Image, at.Level == LevelHosted
		l.held = store.Acquire(l.key, l.id, at.Backend)
	}
	return nil
}

func (all layers) release() {
	for _, l := range all {
		if l.held != nil {
			l.held.Release()
		}
	}
}

func sameFolder(a, b mounts.Mount) bool { return a.Request == b.Request && a.ID == b.ID }

// among returns list with these layers as its only ones.
func (all layers) among(list []mounts.Mount) []mounts.Mount {
	list = slices.DeleteFunc(slices.Clone(list), func(m mounts.Mount) bool { return m.Sealed })
	for _, l := range all {
		if l.held != nil {
			list = append(list, l.held.Mount)
		}
	}
	slices.SortFunc(list, func(a, b mounts.Mount) int { return cmp.Compare(a.Guest, b.Guest) })
	return list
}

// fit takes in what the back end was started with.
func (s *Sandbox) fit(f fittings) {
	if f.output != nil {
		s.info.Copies = append(slices.Clip(s.info.Copies), *f.output)
	}
	if b, ok := s.backend.(layered); ok {
		s.backend, s.layers, s.plan.Mounts = b.Backend, f.layers, f.layers.among(s.plan.Mounts)
	}
}

// copyLayers copies those that the back end cannot mount. Once is enough: the host's
// side never changes, and nothing comes back. The guest still tracks them as it does
// every copy, or what the code wrote there would escape the disk limit.
func (s *Sandbox) copyLayers(ctx context.Context) error {
	copies := slices.DeleteFunc(slices.Clone(s.info.Copies), func(m mounts.Mount) bool { return !m.Sealed })
	once, err := mirror.Open(ctx, copyLink{s}, mirror.Config{Copies: copies})
	once.Close()
	return err
}

// environ is the function of that name, and puts the layers on the search paths whatever the caller has set those to.
func (all layers) environ(envs ...map[string]string) []wire.Text {
	if len(all) == 0 {
		return environ(envs...)
	}
	merged := map[string]string{}
	for _, env := range envs {
		maps.Copy(merged, env)
	}
	for _, l := range all {
		l.key.Expose(merged)
	}
	return environ(merged)
}

// python returns the interpreter that the layers are for, or "". By name, it would be reached through a script.
func (all layers) python() string {
	if len(all) > 0 && all[0].key.Kind == packages.Pip {
		return all[0].program
	}
	return ""
}

// untrusted reports whether a layer must be kept from a pool's parent, which is
// privileged. Python runs parts of one as it starts, and only a preload vouches for it.
func (all layers) untrusted(preload []string) bool { return all.python() != "" && len(preload) == 0 }

// describe adds the layers to a policy, in which they are not mounts.
func (all layers) describe(p *Policy) {
	for _, l := range all {
		p.Layers = append(p.Layers, l.id)
		p.Mounts = slices.DeleteFunc(p.Mounts, func(m Mount) bool { return m.Guest == l.key.Guest() })
		if l.key.Kind == packages.Pip {
			p.Packages.Pip = l.key.Names()
		} else {
			p.Packages.NPM = l.key.Names()
		}
	}
}

// likelyLayers adds to plan those that a sandbox of spec would get from the pool's
// back end, so that a refresh shows as a change of mounts. It reports whether all exist.
func (p *Pool) likelyLayers(spec *Spec, plan *wall.Plan) bool {
	all, err := spec.layers(plan)
	if len(all) == 0 {
		return err == nil
	}
	if all.acquire(p.isolation) != nil {
		return false
	}
	defer all.release()
	plan.Mounts = all.among(plan.Mounts)
	return !slices.ContainsFunc(all, func(l *layer) bool { return l.held == nil })
}
