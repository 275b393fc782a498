// Package config reads the operator's templates and tenants. docs/server.md is its reference.
package config

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/kubernetes"
)

// Default names the template that every config has.
const Default = "default"

// Config is a config file. A zero number in it stands for the default.
type Config struct {
	Path      string // absolute; empty if there is no file
	Templates map[string]*Template
	Tenants   map[string]*Tenant
	Server    Server
}

// Template is a kind of sandbox.
type Template struct {
	Name    string
	Backend string
	Runtime string
	Cluster kubernetes.Options // without RuntimeClass or Lifetime
	Spec    sable.Spec         // without Limits or Strict
	Limits  Limits

	Kernel          string
	UnsafeEmulation bool

	Strict  *bool // nil for the command's default
	Pool    *int  // nil for the template's default
	Preload []string
	Fork    *bool // nil for true

	Requirements []string // files, for AddPackages

	where place
}

// defaultPool is the size of the default template's pool. Others have none unless they ask.
const defaultPool = 4

// PoolOptions returns what a server does ahead for each tenant of the template.
func (t *Template) PoolOptions() sable.PoolOptions {
	options := sable.PoolOptions{Preload: t.Preload, NoFork: t.Fork != nil && !*t.Fork}
	if t.Pool != nil {
		options.Size = *t.Pool
	} else if t.Name == Default {
		options.Size = defaultPool
	}
	return options
}

// Tenant is what one tenant may use.
type Tenant struct {
	Templates    []string
	Secrets      []string // the names of those that it is granted
	MaxSandboxes int
	MaxMemory    int64   // the sum of its sandboxes' memory limits
	Rate         float64 // requests a second
	MaxRequests  int     // in progress at once
}

// Server is admission for the whole machine.
type Server struct {
	MaxSandboxes int
	MaxMemory    int64
	QueueTimeout time.Duration
}

// None is the config of a Sable that was given no file.
func None() *Config {
	return &Config{Templates: map[string]*Template{Default: {Name: Default}}, Tenants: map[string]*Tenant{}}
}

// Template returns the named template, or the default one for "".
func (c *Config) Template(name string) (*Template, error) {
	if name == "" {
		name = Default
	}
	if t := c.Templates[name]; t != nil {
		return t, nil
	}
	if c.Path == "" {
		return nil, fault.Invalidf("there is no template %q, because no config was given; name the file with --config or SABLE_CONFIG", name)
	}
	return nil, fault.Invalidf("%s has no template %q; use one of %s", c.Path, name, list(c.Templates))
}

// Tenant returns a tenant's entry, or that of a tenant with none.
func (c *Config) Tenant(name string) Tenant {
	var t Tenant
	if entry := c.Tenants[name]; entry != nil {
		t = *entry
	}
	if t.Templates == nil {
		t.Templates = []string{Default}
	}
	return t
}

// Errorf reports a fault in the template, with its line.
func (t *Template) Errorf(format string, args ...any) error {
	return t.where.errorf("template %s: %w", t.Name, fmt.Errorf(format, args...))
}

// place is a line of a config file.
type place struct {
	path string
	line int
}

func (p place) errorf(format string, args ...any) error {
	if p.path == "" {
		return fault.Invalidf(format, args...)
	}
	return fault.Invalidf("%s, line %d: %w", p.path, p.line, fmt.Errorf(format, args...))
}

var validName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`) })

// CheckName checks the name of a tenant or a template.
func CheckName(name string) error {
	if !validName().MatchString(name) {
		return fault.Invalidf("%q cannot be a name; use up to 64 letters, digits and . _ @ -, starting with a letter or a digit", name)
	}
	return nil
}

// SecretName returns the NAME of NAME@HOST.
func SecretName(secret string) string {
	name, _, _ := strings.Cut(secret, "@")
	return name
}

func list[T any](m map[string]T) string { return strings.Join(sortedKeys(m), ", ") }
