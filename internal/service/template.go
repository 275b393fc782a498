package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/fault"
)

// What one request may carry.
const (
	maxFiles      = 1000
	maxEnvBytes   = 1 << 20
	maxLabels     = 32
	maxLabelBytes = 256
)

// tryPatience is how long a start waits to hear that its templates work. A pull takes longer.
const tryPatience = 15 * time.Second

// Blueprint is all that it takes to make one sandbox.
type Blueprint struct {
	Template string
	Backend  sable.Backend
	Spec     sable.Spec    // its Limits are ignored
	Limits   config.Limits // resolved
	// Open, if not nil, stands in for sable.Open.
	Open func(context.Context, sable.Backend, sable.Spec) (*sable.Sandbox, error)
	// Done, if not nil, is called when the sandbox is gone or could not be made.
	Done func()
}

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

// tryTemplates starts a sandbox of each template, so that the operator hears of
// a fault before a tenant does. The first also sweeps up what a killed server left.
// A machine's fault may pass, so it stops the server only if no template works.
func (s *Service) tryTemplates(ctx context.Context) error {
	outcomes := make(chan error, len(s.templates))
	for _, t := range s.templates {
		s.alive.Go(func() { outcomes <- s.try(t) })
	}
	var failures []error
	patience := time.After(tryPatience)
	for range s.templates {
		select {
		case err := <-outcomes:
			if errors.As(err, new(badTemplate)) {
				return err
			} else if err != nil {
				failures = append(failures, err)
			}
		case <-patience:
			s.log.Info("some templates are still starting; serving meanwhile")
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if len(failures) == len(s.templates) {
		return errors.Join(failures...)
	}
	return nil
}

// badTemplate is a failure that trying again cannot mend.
type badTemplate struct{ error }

func (s *Service) try(t *template) error {
	spec := t.Spec
	spec.Limits = t.Limits.Limits
	if len(spec.Packages.Pip)+len(spec.Packages.NPM) > 0 { // this start may install them
		if spec.Progress = (logWriter{s.log.With("template", t.Template)}); s.journal != nil {
			spec.Recorder = s.journal
		}
	}
	box, err := s.openOnce(t, spec)
	switch {
	case err == nil:
		isolation := box.Isolation()
		s.log.Info("template is ready", "template", t.Template, "backend", isolation.Backend, "level", isolation.Level, "image", isolation.Image)
		for _, w := range isolation.Weakened {
			s.log.Warn("a guard is weakened", "template", t.Template, "guard", w.Guard, "held_by", w.HeldBy, "detail", w.Detail)
		}
		return box.Close()
	case errors.Is(err, sable.ErrInvalid), errors.Is(err, sable.ErrUnsupported):
		return badTemplate{t.source.Errorf("%w", err)}
	case strings.Contains(err.Error(), "--strict"):
		err = fmt.Errorf("%w (a server is strict unless it has --strict=false, or the template lists the guard in accept_weakened)", err)
	}
	if s.closed.Err() == nil {
		s.log.Error("template cannot start", "template", t.Template, "error", err)
	}
	return t.source.Errorf("%w", err)
}

// openOnce makes a sandbox that has imported what the template preloads.
func (s *Service) openOnce(t *template, spec sable.Spec) (*sable.Sandbox, error) {
	if len(t.source.Preload) == 0 {
		return sable.Open(s.closed, t.Backend, spec)
	}
	pool, err := sable.NewPool(s.closed, t.Backend, spec, sable.PoolOptions{Size: 1, Preload: t.source.Preload, NoFork: true})
	if err != nil {
		return nil, err
	}
	defer pool.Close() // it is empty by then
	return sable.Open(s.closed, pool.Backend(), spec)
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

func checkSetup(setup *api.Setup) error {
	env := 0
	for name, value := range setup.Env {
		env += len(name) + len(value)
	}
	if env > maxEnvBytes {
		return fault.Invalidf("env is larger than 1 MiB; pass such data in a file")
	}
	for name, value := range setup.Labels {
		if len(setup.Labels) > maxLabels || max(len(name), len(value)) > maxLabelBytes {
			return fault.Invalidf("there are too many labels, or one is too long; give up to %d, with names and values of up to %d bytes", maxLabels, maxLabelBytes)
		}
	}
	return checkFiles(setup.Files)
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
	if b.Done != nil {
		b.Done()
	}
	return b.Template, b.Limits, nil
}
