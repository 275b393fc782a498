package main

import (
	"cmp"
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
}

func (f *templateFlags) register(flags *pflag.FlagSet) {
	registerConfig(flags, &f.config)
	flags.StringVar(&f.template, "template", "", "the config's template of this `name`, which other flags override (default \"default\")")
}

func registerConfig(flags *pflag.FlagSet, path *string) {
	flags.StringVar(path, "config", "", "read templates from this `file` (default $SABLE_CONFIG, or none)")
}

func (f *templateFlags) load() (*config.Template, error) {
	cfg, err := config.Load(f.config)
	if err != nil {
		return nil, err
	}
	return cfg.Template(f.template)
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
