package sable

import (
	"cmp"
	"context"
	"errors"
	"path"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/headtail"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/host/filesync"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/packages"
	"github.com/sable/sable/internal/protocol"
)

// packageLayer is a set of installed packages that a sandbox wants.
//
// Which one fits depends on what the image's name and the interpreter's path
// stand for today, and only a running sandbox can tell that on every back end. So
// a sandbox is started with the likeliest, and is asked before any code runs.
type packageLayer struct {
	key     packages.Key
	local   packages.Local
	id      string             // of the one that fits, once that is known
	program string             // the interpreter's path, likewise
	held    *packages.LayerRef // the one that the sandbox has, if any
	broken  bool               // held is the one that fits, but must be installed again
}

type packageLayers []*packageLayer

// bootExtras are what packages and a review add to a start. The zero value adds nothing.
type bootExtras struct {
	packageLayers packageLayers
	gateway       func(*egress.Config) // an installer's
	output        *mounts.Mount        // where an installer's workspace is copied to
	kept          kept
}

func (spec *Spec) packageLayers(plan *backend.Plan) (all packageLayers, err error) {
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
		l := &packageLayer{key: packages.Key{Want: want}}
		venv := ""
		if want.Kind == packages.Pip && plan.Python != nil {
			l.key.Python = plan.Python.Path
			if plan.Python.Venv {
				venv = filepath.Dir(filepath.Dir(plan.Python.Path))
			}
		}
		if l.key.Settings, err = packages.FindSettings(want.Kind, venv, spec.writable()); err != nil {
			return nil, err
		}
		if l.key.Source, err = packages.FindSource(want.Kind); err != nil {
			return nil, err
		}
		if want.Kind == packages.Pip {
			hides := func(file string) bool {
				return slices.ContainsFunc(plan.Mounts, func(m mounts.Mount) bool {
					rel, err := filepath.Rel(m.Host, file)
					return err == nil && filepath.IsLocal(rel) && m.Hides(filepath.ToSlash(rel))
				})
			}
			if l.local, err = packages.FindLocal(l.key, packages.Exposure{Writable: spec.writable(), Hides: hides}); err != nil {
				return nil, err
			}
			l.local.AddTo(&l.key)
		}
		all = append(all, l)
	}
	return all, nil
}

// launchWithPackages is launch for a sandbox that has packages. It installs those that the store lacks, and starts again.
func launchWithPackages(ctx context.Context, b Backend, spec Spec, plan backend.Plan, all packageLayers) (*Sandbox, error) {
	for round := range 3 {
		s, err := boot(ctx, b, spec, plan, bootExtras{packageLayers: all})
		if err != nil {
			all.release()
			return nil, err
		}
		var missing packageLayers
		for _, l := range all {
			if l.id, l.program, err = s.identify(ctx, l.key); err != nil {
				return nil, errors.Join(err, s.discard())
			}
			fits := l.held != nil && l.held.ID == l.id
			l.broken = fits && s.lacksScripts(ctx, l.held)
			if !fits || l.broken || round == 0 && packages.IsRefreshing(ctx) {
				missing = append(missing, l)
			}
		}
		// A zygote has mounted its pool's package layers once and for all.
		if _, forked := s.backend.(backend.Zygote); forked && (len(missing) > 0 || !slices.EqualFunc(s.plan.Mounts, plan.Mounts, sameFolder)) {
			return nil, errors.Join(errdefs.Invalidf("the pool's packages have changed"), s.discard())
		}
		if len(missing) == 0 {
			for _, l := range all {
				l.held.Use()
				if !packages.Set(spec.Packages).Scripted(l.key.Kind) {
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
	return nil, errdefs.Unavailablef("the image or the layer of packages changed each time that a sandbox was started with it; name the image by its digest, or try again")
}

// identify returns the ID of the package layer that fits the sandbox, and the path of its interpreter.
func (s *Sandbox) identify(ctx context.Context, key packages.Key) (id, program string, err error) {
	name := cmp.Or(key.Python, languages[Python].program)
	if key.Kind == packages.NPM {
		name = languages[JavaScript].program
	}
	found, err := s.findProgram(ctx, name)
	if err != nil {
		return "", "", err
	} else if found.Path == "" {
		return "", "", errdefs.Invalidf("the image %s has no %s, so it cannot use packages from %s; choose an {Image} that has it", key.Image, name, key.Kind)
	}
	return key.ID(s.info.ImageID + " " + found.Stamp), string(found.Path), nil
}

// lacksScripts reports whether a package layer of an earlier release of Sable may have been
// installed without its install scripts. That depends on the sandbox's npm, which installed it.
func (s *Sandbox) lacksScripts(ctx context.Context, held *packages.LayerRef) bool {
	if !held.MayLackScripts() {
		return false
	}
	npm, err := s.findProgram(ctx, "npm")
	manifest := &headtail.Capped{Limit: 1 << 20}
	if err == nil {
		err = s.download(ctx, path.Join(string(npm.File), "../../package.json"), manifest)
	}
	if err != nil || !packages.RunsScriptsUnasked(manifest.Bytes()) {
		return true
	}
	held.MarkScriptsRun()
	return false
}

func (s *Sandbox) findProgram(ctx context.Context, name string) (found protocol.Program, err error) {
	// The caller's variables have no say, or one tenant could choose what another's package layer is built with.
	call := &protocol.Call{Argv: []protocol.Text{protocol.Text(name)}, Env: []protocol.Text{protocol.Text("PATH=" + installedPath(&s.plan, &s.info))}}
	err = s.guest.Ask(ctx, &protocol.Request{Op: protocol.OpIdentify, Call: call}, &found)
	return found, err
}

// mount adds to plan the package layers that a sandbox of the back end is most likely to need.
func (all packageLayers) mount(name string, can backend.Capabilities, plan *backend.Plan) error {
	if len(all) == 0 {
		return nil
	}
	if !can.Network || !can.Paths {
		return errdefs.Unsupportedf("the %s back end cannot have packages, since it has no network to install them over and no paths of its own to show them at; "+
			"install them in a venv and name its interpreter with {Python}, or choose another {Backend}", name)
	}
	if err := all.acquire(Isolation{Backend: name, Level: Level(can.Level), Image: plan.Image}); err != nil {
		return statedir.Explain(err)
	}
	for _, l := range all {
		dir := l.key.Guest()
		overlaps := func(m mounts.Mount) bool {
			return !m.Sealed && (slashpath.Within(m.Guest, dir) || slashpath.Within(dir, m.Guest))
		}
		if slices.ContainsFunc(plan.Mounts, overlaps) {
			return errdefs.Invalidf("cannot mount at %s, because the %s packages go there; choose another guest path", dir, l.key.Kind)
		}
	}
	plan.Mounts = all.among(plan.Mounts)
	return nil
}

// acquire takes hold of those that the store has for a back end and an image.
func (all packageLayers) acquire(at Isolation) error {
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

func (all packageLayers) release() {
	for _, l := range all {
		if l.held != nil {
			l.held.Release()
		}
	}
}

func sameFolder(a, b mounts.Mount) bool { return a.Request == b.Request && a.ID == b.ID }

// among returns a list of mounts with these in place of any other package layers.
func (all packageLayers) among(list []mounts.Mount) []mounts.Mount {
	if len(all) == 0 {
		return list
	}
	list = slices.DeleteFunc(slices.Clone(list), func(m mounts.Mount) bool { return m.Sealed })
	for _, l := range all {
		if l.held != nil {
			list = append(list, l.held.Mount)
		}
	}
	slices.SortFunc(list, func(a, b mounts.Mount) int { return cmp.Compare(a.Guest, b.Guest) })
	return list
}

// copyPackageLayers copies the package layers that the back end cannot mount. Once is enough: the host's
// side never changes, and nothing comes back. The guest still tracks them as it does
// every copy, or what the code wrote there would escape the disk limit.
func (s *Sandbox) copyPackageLayers(ctx context.Context) error {
	copies := slices.DeleteFunc(slices.Clone(s.info.Copies), func(m mounts.Mount) bool { return !m.Sealed })
	once, err := filesync.Open(ctx, s.guest, filesync.Config{Copies: copies})
	once.Close()
	return err
}

// python returns the interpreter that the package layers are for, or "". Its bare name would lead to a wrapper script.
func (all packageLayers) python() string {
	if len(all) > 0 && all[0].key.Kind == packages.Pip {
		return all[0].program
	}
	return ""
}

// untrusted reports whether a package layer must be kept from a pool's zygote, which is
// privileged. Python runs parts of one as it starts, and the user trusts it only if they ask for a preload.
func (all packageLayers) untrusted(preload []string) bool {
	return all.python() != "" && len(preload) == 0
}

// describe adds the package layers to a policy, in which they are not mounts.
func (all packageLayers) describe(p *Policy) {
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

// likelyPackageLayers adds to plan the package layers that a sandbox of spec would get from the pool's
// back end, so that a refresh shows as a change of mounts. It reports whether all exist.
func (p *Pool) likelyPackageLayers(spec *Spec, plan *backend.Plan) bool {
	all, err := spec.packageLayers(plan)
	if len(all) == 0 {
		return err == nil
	}
	if all.acquire(p.isolation) != nil {
		return false
	}
	defer all.release()
	plan.Mounts = all.among(plan.Mounts)
	return !slices.ContainsFunc(all, func(l *packageLayer) bool { return l.held == nil })
}
