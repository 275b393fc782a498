package main

import (
	"cmp"
	"errors"
	"slices"

	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/service"
)

// templateFlags name a template, which gives a value to each sandbox flag that has none.
type templateFlags struct {
	config   string
	template string
	packages packageFlags
}

func (f *templateFlags) register(flags *pflag.FlagSet) {
	registerConfig(flags, &f.config)
	flags.StringVar(&f.template, "template", "", "the config's template of this `name`, which other flags override (default \"default\")")
}

func registerConfig(flags *pflag.FlagSet, path *string) {
	flags.StringVar(path, "config", "", "read templates from this `file` (default $SABLE_CONFIG, or none)")
}

// applyTemplate fills in what the flags left out of spec, and returns the back end.
func (f *templateFlags) applyTemplate(flags *pflag.FlagSet, chosen backendFlags, spec *sable.Spec) (sable.Backend, error) {
	cfg, err := config.Load(f.config)
	if err != nil {
		return sable.Backend{}, err
	}
	t, err := cfg.Template(f.template)
	if err != nil {
		return sable.Backend{}, err
	}
	inherit(spec, t, flags)
	if err := f.packages.inherit(spec, t, flags); err != nil {
		return sable.Backend{}, err
	}
	chosen.inheritVM(t, flags)
	switch {
	case !flags.Changed("backend") && !flags.Changed("runtime"):
		chosen.name, chosen.runtime, chosen.cluster = cmp.Or(t.Backend, "auto"), t.Runtime, t.ClusterOptions()
		backend, err := chosen.resolve()
		if err != nil && !flags.Changed("kernel") && !flags.Changed("unsafe-emulation") {
			err = t.Errorf("%w", err)
		}
		return backend, err
	case t.Backend == "kubernetes" && (chosen.name == t.Backend || !flags.Changed("backend")):
		chosen.name, chosen.runtime = t.Backend, cmp.Or(chosen.runtime, t.Runtime)
	case chosen.name == "docker" && t.Backend != "kubernetes":
		chosen.runtime = cmp.Or(chosen.runtime, t.Runtime)
	}
	chosen.cluster = t.ClusterOptions()
	return chosen.resolve()
}

// applyCluster takes from the template only what decides a pod, and only for that back end.
func (f *templateFlags) applyCluster(chosen *backendFlags, spec *sable.Spec) error {
	if chosen.name != "kubernetes" {
		if f.config+f.template != "" {
			return errors.New("here a template only says where pods run; give --backend kubernetes, or leave --config and --template out")
		}
		return nil
	}
	cfg, err := config.Load(f.config)
	if err != nil {
		return err
	}
	t, err := cfg.Template(f.template)
	if err != nil {
		return err
	}
	if chosen.cluster = t.ClusterOptions(); t.Backend == chosen.name {
		fill(&chosen.runtime, t.Runtime)
		fill(&spec.Image, t.Spec.Image)
		fill(&spec.Isolation, t.Spec.Isolation)
	}
	return nil
}

func templateBackend(t *config.Template) (sable.Backend, error) {
	return (&backendFlags{name: cmp.Or(t.Backend, "auto"), runtime: t.Runtime, cluster: t.ClusterOptions(), kernel: t.Kernel, emulation: t.UnsafeEmulation}).resolve()
}

// inherit lets a flag replace the template's value, or its whole list. Only
// variables and what is hidden add up.
func inherit(spec *sable.Spec, t *config.Template, flags *pflag.FlagSet) {
	from, limits, network := &t.Spec, &spec.Limits, &spec.Network
	fill(&spec.Isolation, from.Isolation)
	fill(&spec.Image, from.Image)
	fill(&spec.Python, from.Python)
	fill(&spec.Workspace, from.Workspace)
	fill(&limits.Memory, t.Limits.Memory)
	fill(&limits.CPUs, t.Limits.CPUs)
	fill(&limits.Pids, t.Limits.Pids)
	fill(&limits.OpenFiles, t.Limits.OpenFiles)
	fill(&limits.Timeout, t.Limits.Timeout)
	fill(&limits.CPUTime, t.Limits.CPUTime)
	fill(&limits.Disk, t.Limits.Disk)
	fill(&limits.Output, t.Limits.Output)
	fill(&network.MaxConnections, from.Network.MaxConnections)
	fill(&network.MaxTraffic, from.Network.MaxTraffic)

	fillList(&spec.Mounts, from.Mounts)
	fillList(&spec.AcceptWeakened, from.AcceptWeakened)
	fillList(&network.AllowHosts, from.Network.AllowHosts)
	fillList(&network.AddHosts, from.Network.AddHosts)
	if network.Secrets == nil && from.Network.Secrets != nil {
		network.Secrets = config.Reachable(from.Network.Secrets, network.AllowHosts)
	}
	spec.Env = service.MergeEnv(from.Env, spec.Env)
	spec.Hide, spec.Protect = slices.Concat(from.Hide, spec.Hide), slices.Concat(from.Protect, spec.Protect)

	if !flags.Changed("no-hide") {
		spec.NoHide = from.NoHide
	}
	if !flags.Changed("unsafe-mounts") {
		spec.UnsafeMounts = from.UnsafeMounts
	}
	if !flags.Changed("strict") && t.Strict != nil {
		spec.Strict = *t.Strict
	}
}

func fill[T comparable](target *T, value T) { *target = cmp.Or(*target, value) }

func fillList[T any](target *[]T, list []T) {
	if *target == nil {
		*target = list
	}
}
