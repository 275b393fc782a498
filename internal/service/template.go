package service

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
)

// template is a config's, ready to serve.
type template struct {
	Blueprint
	source *config.Template
}

func newTemplate(t *config.Template, options Options) (_ *template, err error) {
	b := Blueprint{Template: t.Name, Spec: t.Spec}
	if b.Spec.Strict = options.Strict; t.Strict != nil {
		b.Spec.Strict = *t.Strict
	}
	if b.Backend, err = options.Backend(t); err == nil {
		b.Limits, err = t.Limits.Served()
	}
	if err == nil {
		err = config.AddPackages(&b.Spec, sable.Packages{}, t.Requirements)
	}
	if err != nil {
		return nil, t.Errorf("%w", err)
	}
	return &template{b, t}, nil
}

func (s *Service) warnOfSecrets() {
	for name := range s.config.Tenants {
		entry := s.config.Tenant(name)
		for _, template := range entry.Templates {
			for _, secret := range s.templates[template].Spec.Network.Secrets {
				if secret = config.SecretName(secret); !slices.Contains(entry.Secrets, secret) {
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
	if name = cmp.Or(name, config.Default); !slices.Contains(granted, name) {
		return nil, api.TemplateNotFound.Errorf("you have no such template; name one of [%s]", strings.Join(granted, ", "))
	}
	return s.templates[name], nil
}

// granted is the template as the tenant has it.
func (s *Service) granted(t *tenant, template *template) Blueprint {
	b := template.Blueprint
	if s.journal != nil {
		b.Spec.Recorder = s.journal
	}
	b.Spec.Network.Secrets = slices.DeleteFunc(slices.Clone(b.Spec.Network.Secrets), func(secret string) bool {
		return !slices.Contains(t.entry.Secrets, config.SecretName(secret))
	})
	return b
}

// Templates describes those that the caller may name.
func (s *Service) Templates(c Caller) []api.Template {
	list := []api.Template{}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(s.tenant(c.Tenant).entry.Templates))) {
		if t := s.templates[name]; t != nil {
			list = append(list, api.Template{
				Name: name, Backend: cmp.Or(t.source.Backend, "auto"), Isolation: string(t.Spec.Isolation), Image: t.Spec.Image,
				Limits: t.Limits.Body(), AllowHosts: append([]string{}, t.Spec.Network.AllowHosts...),
			})
		}
	}
	return list
}

// Defines reports whether the config has the template, whoever may use it.
func (s *Service) Defines(name string) bool { return s.config.Templates[name] != nil }

// Template returns the name and the limits of the template that a request for name would get.
func (s *Service) Template(c Caller, name string) (string, config.Limits, error) {
	b, err := s.blueprint(s.tenant(c.Tenant), &api.Setup{Template: name})
	if err != nil {
		return "", config.Limits{}, err
	}
	b.done()
	return b.Template, b.Limits, nil
}
