package service

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
)

// template is one of the config's, resolved.
type template struct {
	SandboxConfig
	source       *config.Template
	memorySource atomic.Int32 // a memorySource
	chosen       atomic.Value // the name of the back end that its first sandbox had
	root         rootTrial
	onDemand     bool // its pool never starts with the server
}

func newTemplate(t *config.Template, options Options) (_ *template, err error) {
	cfg := SandboxConfig{Template: t.Name, BackendName: t.Backend}
	if cfg.Backend, err = options.Backend(t); err == nil {
		cfg.Limits, err = t.FullLimits().Served()
	}
	if err == nil {
		cfg.Spec, err = t.FullSpec()
	}
	if err != nil {
		return nil, t.Errorf("%w", err)
	}
	cfg.Spec.NoToolchains = true // they are the operator's, and a tenant's files would choose among them
	if !t.Given("strict") {
		cfg.Spec.Strict = options.Strict
	}
	served := &template{SandboxConfig: cfg, source: t}
	served.from = served
	served.memorySource.Store(int32(memorySourceOf(t.Backend)))
	return served, nil
}

func (s *Service) warnOfSecrets() {
	for name := range s.config.Tenants {
		entry := s.config.Tenant(name)
		for _, template := range entry.Templates {
			for _, secret := range s.templates[template].Spec.Network.Secrets {
				secret = config.SecretName(secret)
				if !slices.Contains(entry.Secrets, secret) {
					s.log.Warn("the tenant's sandboxes go without a secret, until its entry lists it under secrets", "tenant", name, "template", template, "secret", secret)
				}
			}
		}
	}
}

// template returns one that the tenant may use. Others answer as if they did not exist.
func (s *Service) template(t *tenant, name string) (*template, error) {
	granted := t.entry.Templates
	if name == "" && len(granted) == 1 {
		name = granted[0]
	}
	name = cmp.Or(name, config.Default)
	if !slices.Contains(granted, name) {
		return nil, errdefs.Classf(ErrNoTemplate, "you have no such template; name one of [%s], or one that you have built", strings.Join(granted, ", "))
	}
	return s.templates[name], nil
}

// granted returns the template with only the secrets that the tenant is granted.
func (s *Service) granted(t *tenant, template *template) SandboxConfig {
	cfg := template.SandboxConfig
	if s.journal != nil {
		cfg.Spec.Recorder = s.journal
	}
	cfg.Spec.Network.Secrets = slices.DeleteFunc(slices.Clone(cfg.Spec.Network.Secrets), func(secret string) bool {
		return !slices.Contains(t.entry.Secrets, config.SecretName(secret))
	})
	return cfg
}

// Templates returns those that the caller may name, by name.
func (s *Service) Templates(c Caller) (list []SandboxConfig) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(s.tenant(c.Tenant).entry.Templates))) {
		if t := s.templates[name]; t != nil {
			list = append(list, t.SandboxConfig)
		}
	}
	return list
}

// Defines reports whether the config has the template, whoever may use it.
func (s *Service) Defines(name string) bool { return s.config.Templates[name] != nil }

// Template returns the template that a request for name would get.
func (s *Service) Template(c Caller, name string) (*SandboxConfig, error) {
	cfg, err := s.configFor(s.tenant(c.Tenant), &config.Request{Template: name})
	if err != nil {
		return nil, err
	}
	cfg.done()
	return cfg, nil
}
