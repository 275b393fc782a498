package config

import (
	"path/filepath"
	"slices"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/egress"
)

// anyTenant stands for every tenant that has a key and no entry. No name has a space.
const anyTenant = "any tenant with no entry"

// exposure is a host path that a tenant's sandboxes see.
type exposure struct {
	tenant   string
	template *Template
	path     string
	writable bool
}

// Served returns the templates that some tenant may use, by name. It refuses a
// config under which tenants would not be kept apart.
func (c *Config) Served() ([]*Template, error) {
	var served []*Template
	var exposed []exposure
	for _, name := range sortedKeys(c.Templates) {
		t := c.Templates[name]
		users := slices.DeleteFunc(append(sortedKeys(c.Tenants), anyTenant), func(tenant string) bool {
			return !slices.Contains(c.Tenant(tenant).Templates, name)
		})
		if len(users) == 0 {
			continue
		}
		if t.Backend == string(sable.LevelProcess) || t.Spec.Isolation == sable.LevelProcess {
			return nil, t.Errorf("the process level cannot keep tenants apart, so a server does not offer it; choose another backend or isolation")
		}
		served = append(served, t)
		for _, m := range append([]sable.Mount{{Host: t.Spec.Workspace, Writable: true}, {Host: t.Spec.Project, Writable: true}, {Host: t.Spec.Python}}, t.Spec.Mounts...) {
			for _, tenant := range users {
				if m.Host != "" {
					exposed = append(exposed, exposure{tenant, t, realPath(m.Host), m.Writable})
				}
			}
		}
	}
	return served, checkExposed(exposed)
}

func checkExposed(exposed []exposure) error {
	home, _ := statedir.Home() // with no such folder there is none to expose
	home = realPath(home)
	for _, w := range exposed {
		if overlap(w.path, home) {
			return w.template.Errorf("%s would show tenants SABLE_HOME, with its keys and audit log, which a server allows under no option; mount another folder", w.path)
		}
		if !w.writable {
			continue
		}
		if w.tenant == anyTenant {
			return w.template.Errorf("%s is mounted writable, and every tenant with no entry gets this template; mount it :ro, or move it to a template that one tenant has", w.path)
		}
		for _, other := range exposed {
			if other.tenant != w.tenant && overlap(other.path, w.path) {
				return w.template.Errorf("%s is mounted writable for %s, and %s sees %s through template %s; mount it :ro, or give each tenant a template with a folder of its own",
					w.path, w.tenant, other.tenant, other.path, other.template.Name)
			}
		}
	}
	return nil
}

func overlap(a, b string) bool { return slashpath.Within(a, b) || slashpath.Within(b, a) }

// realPath follows links. A path that is missing fails later, when its template is tried.
func realPath(path string) string {
	path = filepath.Clean(path)
	if real, err := filepath.EvalSymlinks(path); err == nil {
		path = real
	}
	return filepath.ToSlash(path)
}

// Reachable returns the secrets whose hosts the rules allow.
func Reachable(secrets, rules []string) []string {
	return slices.DeleteFunc(slices.Clone(secrets), func(secret string) bool {
		return checkNetwork(egress.Config{Allow: rules, Secrets: []string{secret}}) != nil
	})
}
