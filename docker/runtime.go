package docker

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
)

// levels are those that a runtime can give, in rising order.
var levels = []sable.Level{sable.LevelContainer, sable.LevelUserKernel, sable.LevelVM}

// levelOf goes by the program that a runtime stands for, since anything can be
// given any name. Only a containerd shim is known by its name alone.
func (d *daemon) levelOf(runtime string) sable.Level {
	listed := d.info.Runtimes[runtime]
	program := path.Base(cmp.Or(listed.Type, listed.Path, runtime))
	for _, prefix := range []string{"io.containerd.", "containerd-shim-"} {
		program = strings.TrimPrefix(program, prefix)
	}
	if end := strings.IndexAny(program, "-."); end >= 0 {
		program = program[:end]
	}
	switch program {
	case "runsc":
		return sable.LevelUserKernel
	case "kata":
		return sable.LevelVM
	}
	return sable.LevelContainer
}

// ignoresCgroups reports whether runsc is told to set no limits, as is usual with a rootless daemon.
func (d *daemon) ignoresCgroups(runtime string) (ignores bool) {
	for _, arg := range d.info.Runtimes[runtime].Args {
		if name, value, _ := strings.Cut(strings.TrimLeft(arg, "-"), "="); name == "ignore-cgroups" {
			ignores, _ = strconv.ParseBool(cmp.Or(value, "true")) // runsc does not start with any other value
		}
	}
	return ignores
}

// chooseRuntime returns the named runtime, or else the cheapest that meets the floor.
func (d *daemon) chooseRuntime(named string, floor sable.Level) (string, error) {
	rank := func(runtime string) int { return slices.Index(levels, d.levelOf(runtime)) }
	offered := slices.Sorted(maps.Keys(d.info.Runtimes))
	if d.podman { // it lists runtimes that are not installed, and ignores the one that is asked for
		offered = []string{d.info.DefaultRuntime}
	}
	candidates := slices.Clone(offered)
	slices.SortStableFunc(candidates, func(a, b string) int { return cmp.Compare(rank(a), rank(b)) })
	candidates = slices.Insert(candidates, 0, d.info.DefaultRuntime)
	switch {
	case named == "":
	case slices.Contains(offered, named) || strings.HasPrefix(named, "io.containerd.") && !d.podman:
		candidates = []string{named}
	case d.podman:
		return "", errdefs.Unavailablef("Podman's service runs every container with %s; start it as `podman --runtime %s system service`, or leave {Runtime} out",
			termsafe.Line(d.info.DefaultRuntime, 80), named)
	default:
		return "", errdefs.Unavailablef("the Docker daemon at %s has no runtime named %q; add it to its daemon.json, or use one of %s",
			d.host, named, termsafe.Line(strings.Join(offered, ", "), 300))
	}
	if i := slices.IndexFunc(candidates, func(runtime string) bool { return rank(runtime) >= slices.Index(levels, floor) }); i >= 0 {
		return candidates[i], nil
	}
	if named != "" {
		return "", errdefs.Unsupportedf("the runtime %s gives %s isolation, not %s; choose another {Runtime}, or change {Isolation}", named, d.levelOf(named), floor)
	}
	return "", errdefs.Unavailablef("the Docker daemon at %s has no runtime that gives %s isolation; add gVisor's runsc for user-kernel or Kata for vm, or lower {Isolation}", d.host, floor)
}
