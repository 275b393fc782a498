package sable

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/host/packages"
	"github.com/sable/sable/internal/protocol"
)

// The code looks for programs and modules in this order: what it has installed
// itself in ~/.local, the package layers, the --python environment, and the image.
//
// Python is told so by start-up hooks, which it finds through PYTHONPATH: a package layer's
// own, and the drivers' sitecustomize.py. Wrappers in the runtime folder put the
// hooks back when a shell line replaces that variable.

// pythonHooks is the variable that lists the folders of the hooks.
const pythonHooks = "SABLE_PYTHONPATH"

// uninstalledCommands is the folder, beneath the home folder, whose scripts hide the commands
// of a package layer's packages once pip has removed those. sable_views.py writes them.
const uninstalledCommands = "/.local/share/sable/views/layer-bin"

// imagePath is the image's own PATH, and then the folder with what the guest adds to any image.
func imagePath(info *backend.Info) string {
	search := ""
	for _, variable := range info.Env {
		if value, ok := strings.CutPrefix(variable, "PATH="); ok {
			search = value
		}
	}
	return cmp.Or(search, protocol.UsualPath) + ":" + info.BackendConfig.Runtime + "/" + protocol.FallbackFolder
}

// installedPath is the PATH of the programs that a sandbox starts with, less the package layers' and a project's.
func installedPath(plan *backend.Plan, info *backend.Info) string {
	if plan.Python != nil {
		return path.Dir(plan.Python.Path) + ":" + imagePath(info)
	}
	return imagePath(info)
}

// needsPythonHook reports whether the sandbox may have packages that pip could
// otherwise neither replace nor add to. An image has a venv by putting it first on its PATH.
func needsPythonHook(spec *Spec, plan *backend.Plan, info *backend.Info) bool {
	first, _, _ := strings.Cut(installedPath(plan, info), ":")
	return plan.Python != nil || len(spec.Packages.Pip) > 0 || !slices.Contains(strings.Split(protocol.UsualPath, ":"), first)
}

func needsWrappers(spec *Spec, plan *backend.Plan, info *backend.Info) bool {
	return needsPythonHook(spec, plan, info) || len(spec.Packages.NPM) > 0
}

// setSearchPaths sets the defaults that lie beneath the caller's variables.
func setSearchPaths(env map[string]string, spec *Spec, plan *backend.Plan, info *backend.Info) {
	env["PATH"] = installedPath(plan, info)
	if needsWrappers(spec, plan, info) {
		prepend(env, "PATH", info.BackendConfig.Runtime+"/"+protocol.WrapperFolder, ":")
	}
	prepend(env, "PATH", ownPrograms(env), ":")
	if needsPythonHook(spec, plan, info) {
		env[pythonHooks] = info.BackendConfig.Runtime + "/lib"
	}
	if plan.Python != nil && plan.Python.Venv {
		env["VIRTUAL_ENV"] = path.Dir(path.Dir(plan.Python.Path))
	}
}

// environ lays each map over the one before it, and puts the package layers and Python's hooks on
// the search paths whatever the caller has set those to.
func (all packageLayers) environ(envs ...map[string]string) []protocol.Text {
	env := map[string]string{}
	for _, each := range envs {
		maps.Copy(env, each)
	}
	own := ownPrograms(env)
	for _, l := range all {
		search, hadOwn := strings.CutPrefix(env["PATH"], own+":")
		env["PATH"] = search
		prepend(env, "PATH", l.key.Programs(), ":")
		if l.key.Kind == packages.Pip {
			prepend(env, "PATH", env["HOME"]+uninstalledCommands, ":")
		}
		if hadOwn {
			prepend(env, "PATH", own, ":")
		}
		if l.key.Kind == packages.Pip {
			prepend(env, pythonHooks, l.key.Guest(), ":")
		}
		if hook := l.key.NodeHook(); hook != "" {
			prepend(env, "NODE_PATH", l.key.Guest(), ":")
			prepend(env, "NODE_OPTIONS", "--require="+hook, " ")
		}
	}
	if hooks := env[pythonHooks]; hooks != "" {
		prepend(env, "PYTHONPATH", hooks, ":")
	}
	var list []protocol.Text
	for _, name := range names(env) {
		list = append(list, protocol.Text(name+"="+env[name]))
	}
	return list
}

func prepend(env map[string]string, name, first, separator string) {
	if rest := env[name]; rest != "" {
		first += separator + rest
	}
	env[name] = first
}

// writeWrappers has the guest write the wrappers and Python's hook, if the sandbox needs them.
func (s *Sandbox) writeWrappers(ctx context.Context) error {
	if !needsWrappers(&s.spec, &s.plan, &s.info) {
		return nil
	}
	order := &protocol.Wrappers{Path: protocol.Text(installedPath(&s.plan, &s.info))}
	if needsPythonHook(&s.spec, &s.plan, &s.info) {
		order.Python, order.Hooks = protocol.Text(languages[Python].program), protocol.Text(s.library())
	}
	if s.plan.Python != nil {
		order.Python = protocol.Text(s.plan.Python.Path)
	}
	for _, l := range s.packageLayers {
		if l.key.Kind == packages.Pip {
			order.Hooks = protocol.Text(l.key.Guest()) + ":" + order.Hooks
		} else {
			order.NodeModules = protocol.Text(l.key.Guest())
		}
	}
	return s.guest.Ask(ctx, &protocol.Request{Op: protocol.OpWrappers, Wrappers: order}, nil)
}
