package service

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
)

// Blueprint is all that it takes to make one sandbox.
type Blueprint struct {
	Template string
	Backend  sable.Backend
	Spec     sable.Spec    // SpecFor fills in its Limits and Tenant
	Limits   config.Limits // resolved
	// Open, if not nil, stands in for sable.Open.
	Open func(context.Context, sable.Backend, sable.Spec) (*sable.Sandbox, error)
	// Done, if not nil, is called when the sandbox is gone or could not be made.
	Done func()
}

// SpecFor returns the spec of a tenant's sandbox. A pool that is to supply it must be given the same.
func (b *Blueprint) SpecFor(tenant string) sable.Spec {
	spec := b.Spec
	spec.Limits, spec.Tenant = b.Limits.Limits, tenant
	return spec
}

func (b *Blueprint) done() {
	if b.Done != nil {
		b.Done()
	}
}

// blueprint narrows a template by a request.
func (s *Service) blueprint(t *tenant, setup *api.Setup) (*Blueprint, error) {
	if s.operator != nil {
		return s.operator(setup)
	}
	if len(setup.Flags)+len(setup.HostEnv) > 0 {
		return nil, api.Forbidden.Errorf("this server takes no sandbox flags, since only its operator chooses back ends, images, mounts and secrets; name a template, and narrow it with limits")
	}
	template, err := s.template(t, setup.Template)
	if err != nil {
		return nil, err
	}
	return s.granted(t, template).Narrow(setup)
}

// Narrow applies a request, which can only ask for less.
func (b Blueprint) Narrow(setup *api.Setup) (_ *Blueprint, err error) {
	if b.Limits, err = b.Limits.Narrow(setup.Limits); err != nil {
		return nil, err
	}
	b.Spec.Env = MergeEnv(b.Spec.Env, setup.Env)
	network := &b.Spec.Network
	if setup.AllowHosts == nil {
		return &b, nil
	}
	for _, rule := range setup.AllowHosts {
		if !slices.Contains(network.AllowHosts, rule) {
			return nil, api.ExceedsTemplate.Errorf("allow_hosts has %.100q, which the template does not; pick from [%s]", rule, strings.Join(network.AllowHosts, ", "))
		}
	}
	network.AllowHosts = slices.Compact(slices.Sorted(slices.Values(setup.AllowHosts)))
	network.Secrets = config.Reachable(network.Secrets, network.AllowHosts)
	return &b, nil
}

// MergeEnv lays over on a copy of base.
func MergeEnv(base, over map[string]string) map[string]string {
	env := map[string]string{}
	maps.Copy(env, base)
	maps.Copy(env, over)
	return env
}
