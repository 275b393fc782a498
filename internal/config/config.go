// Package config defines the options of a sandbox, in options.go, and reads the
// operator's templates and tenants. docs/reference/server.md is the reference for the file.
package config

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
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
	Name string
	Options

	Pool    *int // nil for the template's default
	Preload []string
	NoFork  bool

	where location
}

// defaultPool is the size of the default template's pool. Others have none unless they ask.
const defaultPool = 4

// PoolOptions returns the pool that a server keeps for each tenant of the template.
func (t *Template) PoolOptions() sable.PoolOptions {
	options := sable.PoolOptions{Preload: t.Preload, NoFork: t.NoFork}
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

// Server holds the quotas of the whole machine, and the retention of its audit log.
type Server struct {
	MaxSandboxes int
	MaxMemory    int64
	QueueTimeout time.Duration
	// The server prunes the audit log only if one of these is set.
	AuditMaxAge  time.Duration
	AuditMaxSize int64
}

// None is the config of a Sable that was given no file.
func None() *Config {
	return &Config{Templates: map[string]*Template{Default: {Name: Default}}, Tenants: map[string]*Tenant{}}
}

// addTemplate adds one that sets no option. Its sandboxes cannot change the config.
func (c *Config) addTemplate(name string, where location) *Template {
	t := &Template{Name: name, where: where}
	t.folder, t.Spec.Protect = filepath.Dir(c.Path), []string{c.Path}
	c.Templates[name] = t
	return t
}

// LoadTemplate loads the config as Load does, and returns the named template, or the default one for "".
func LoadTemplate(path, name string) (*Template, error) {
	c, err := Load(path)
	if err != nil {
		return nil, err
	}
	name = cmp.Or(name, Default)
	if t := c.Templates[name]; t != nil {
		return t, nil
	}
	if c.Path == "" {
		return nil, errdefs.Invalidf("there is no template %q, because no config was given; name the file with {ConfigFile} or SABLE_CONFIG", name)
	}
	return nil, errdefs.Invalidf("%s has no template %q; use one of %s", c.Path, name, list(c.Templates))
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

// Errorf reports an error in the template, with its line.
func (t *Template) Errorf(format string, args ...any) error {
	return t.where.errorf("template %s: %w", t.Name, fmt.Errorf(format, args...))
}

// location is a line of a config file.
type location struct {
	path string
	line int
}

func (p location) errorf(format string, args ...any) error {
	if p.path == "" {
		return errdefs.Invalidf(format, args...)
	}
	// Whichever front end shows this error, its reader edits the file, so options are spelled as keys now.
	err := errdefs.Invalidf(format, args...)
	return errdefs.Classf(err, "%s, line %d: %s", p.path, p.line, errdefs.Spelling(Key).Message(err))
}

var validName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`) })

// CheckName checks the name of a tenant or a template.
func CheckName(name string) error {
	if !validName().MatchString(name) {
		return errdefs.Invalidf("%q cannot be a name; use up to 64 letters, digits and . _ @ -, starting with a letter or a digit", name)
	}
	return nil
}

// SecretName returns the NAME of NAME@HOST.
func SecretName(secret string) string {
	name, _, _ := strings.Cut(secret, "@")
	return name
}

func list[T any](m map[string]T) string { return strings.Join(sortedKeys(m), ", ") }
