package config

import (
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/egress"
	"github.com/sable/sable/internal/inner"
	"github.com/sable/sable/internal/packages"
)

// readPackages takes a mapping, or a list that stands for its pip.
func (c *Config) readPackages(t *Template) reader {
	p := &t.Spec.Packages
	check := func(set packages.Set) error { _, err := set.Wants(); return err }
	pip := texts(&p.Pip, func(s string) error { return check(packages.Set{Pip: []string{s}}) })
	return func(n node) error {
		if n.Kind == yaml.SequenceNode {
			return pip(n)
		}
		return mapping(map[string]reader{
			"pip":         pip,
			"npm":         texts(&p.NPM, func(s string) error { return check(packages.Set{NPM: []string{s}}) }),
			"script_deps": flag(&p.ScriptDeps),
			"allow_hosts": texts(&p.AllowHosts, func(s string) error { return checkNetwork(egress.Config{Allow: []string{s}}) }),
			"requirements": func(n node) error {
				if n.Kind == yaml.ScalarNode {
					t.Requirements = make([]string, 1)
					return parsed(&t.Requirements[0], c.hostPath)(n)
				}
				return sequence(&t.Requirements, c.hostPath)(n)
			},
		})(n)
	}
}

// AddPackages adds more, and what the requirements files list, to a spec that has
// its mounts. They are read now and not at each start, since the code may be able to change them.
func AddPackages(spec *sable.Spec, more sable.Packages, files []string) error {
	p := &spec.Packages
	p.Pip, p.NPM, p.AllowHosts = slices.Concat(more.Pip, p.Pip), slices.Concat(more.NPM, p.NPM), slices.Concat(more.AllowHosts, p.AllowHosts)
	return inner.AddRequirements(spec, files)
}
