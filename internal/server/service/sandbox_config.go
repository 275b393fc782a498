package service

import (
	"cmp"
	"slices"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
)

// SandboxConfig describes one sandbox to make.
type SandboxConfig struct {
	Template    string
	Backend     sable.Backend
	BackendName string        // as the template gives it, so perhaps ""
	Spec        sable.Spec    // SpecFor fills in its Limits and Tenant
	Limits      config.Limits // resolved
	// Done, if not nil, is called when the sandbox is gone or could not be made.
	Done func()

	from     *template           // whose pool may make it; nil if none can
	origin   *origin             // nil unless it comes from a built template
	notReady func(output string) // see startUp
}

// SpecFor returns the spec of a tenant's sandbox. A pool that is to make it must be given the same.
func (cfg *SandboxConfig) SpecFor(tenant string) sable.Spec {
	spec := cfg.Spec
	spec.Limits, spec.Tenant = cfg.Limits.Limits, tenant
	return spec
}

// BuiltID returns the ID of the built template that it comes from, or "".
func (cfg *SandboxConfig) BuiltID() string {
	if cfg.origin == nil {
		return ""
	}
	return cfg.origin.built.ID
}

func (cfg *SandboxConfig) done() {
	if cfg.Done != nil {
		cfg.Done()
	}
}

// configFor applies a request to its template.
func (s *Service) configFor(t *tenant, request *config.Request) (*SandboxConfig, error) {
	if s.operator != nil {
		return s.operator(request)
	}
	if len(request.Options)+len(request.HostEnv) > 0 {
		return nil, errdefs.Classf(ErrForbidden, "this server takes no sandbox options, since only its operator chooses back ends, images, mounts and secrets; name a template, and narrow it with limits")
	}
	template, err := s.template(t, request.Template)
	if err != nil {
		built, builtErr := s.builtConfig(t, request.Template)
		if built == nil {
			return nil, cmp.Or(builtErr, err)
		}
		narrowed, err := built.Narrow(request)
		if err != nil {
			built.done()
		}
		return narrowed, err
	}
	if request.WantsRoot {
		rooted, _ := s.withRoot(template) // it goes without
		template = cmp.Or(rooted, template)
	}
	return s.granted(t, template).Narrow(request)
}

// Narrow applies a request, which can only ask for less.
func (cfg SandboxConfig) Narrow(request *config.Request) (_ *SandboxConfig, err error) {
	if cfg.Limits, err = cfg.Limits.Narrow(request.Limits); err != nil {
		return nil, err
	}
	if err := narrowRoot(&cfg.Spec, request); err != nil {
		return nil, err
	}
	cfg.Spec.Env = config.MergeEnv(cfg.Spec.Env, request.Env)
	network := &cfg.Spec.Network
	if request.AllowHosts == nil {
		return &cfg, nil
	}
	most := network.AllowHosts
	if network.AllowHosts, err = within(request.AllowHosts, most); err != nil {
		return nil, err
	}
	// A sandbox that lasts keeps what a later change of its rules would need, unless the request has taken a secret's name.
	lasts, reachable := request.Script == nil, config.Reachable(network.Secrets, network.AllowHosts)
	network.Secrets = slices.DeleteFunc(slices.Clone(network.Secrets), func(secret string) bool {
		_, taken := cfg.Spec.Env[config.SecretName(secret)]
		return !slices.Contains(reachable, secret) && (!lasts || taken)
	})
	if lasts || len(network.AllowHosts) > 0 {
		network.MaxHosts = most
	}
	return &cfg, nil
}

// narrowRoot lets a request turn a writable root off, and choose among the users that one has. Its code could become any of them.
func narrowRoot(spec *sable.Spec, request *config.Request) error {
	if err := sable.CheckUser(request.User, true); err != nil {
		return err
	}
	asked := request.WritableRoot
	if !spec.WritableRoot && (asked != nil && *asked || !sable.IsUsualUser(request.User)) {
		return errdefs.Classf(config.ErrExceedsTemplate, "the template has no writable root, and so no user but user; use one that has {WritableRoot}, or ask the operator for it")
	}
	if spec.WritableRoot && asked != nil && !*asked {
		spec.WritableRoot, spec.User = false, request.User
	} else if spec.WritableRoot {
		spec.User = cmp.Or(request.User, spec.User)
	}
	return nil
}
