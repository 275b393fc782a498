// Package config defines the options of a sandbox, in options.go, and reads the
// operator's templates and tenants. docs/reference/config.md is made from that table and from the doc tags.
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

// StockImage is the base that E2B's SDKs build from when their caller names none.
const StockImage = "e2bdev/base"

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

	Pool    *int     `doc:"how many sandboxes wait ready, for each tenant (default 4 for the template named default, else 0)"`
	Preload []string `doc:"Python modules that are imported before the code comes; one that fails to import stops the server's start"`
	NoFork  bool     `doc:"on native, fork each sandbox's Python from one that has done the imports; with false, each has an address layout and a hash seed of its own (default true)"`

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
	Templates    []string `doc:"the templates that it may name (default [default])"`
	Secrets      []string `doc:"the names of the secrets that it is granted; its sandboxes go without a template's other secrets (default none)"`
	MaxSandboxes int      `doc:"sandboxes at once, those of POST /v1/run and MCP included (default 32, or half of the server's if that is less)"`
	MaxMemory    int64    `doc:"the sum of its sandboxes' memory limits (default half of the server's)"`
	Rate         float64  `doc:"requests a second, in bursts of up to twice that (default 500)"`
	MaxRequests  int      `doc:"requests in progress at once, streams included (default 256)"`

	BuildTemplate string   `doc:"the one of its templates whose policy holds for what it [builds](e2b.md#templates) from an image (default as for a request that names none)"`
	BaseImages    []string `doc:"the images that it may build from, each a NAME, a NAME:TAG or a PREFIX/*; [] turns its builds off (default [e2bdev/base])"`
	MaxStorage    int64    `doc:"the size of its built templates, with their uploads, cache and pulled images (default 10g)"`
}

// Server holds the quotas of the whole machine, and the retention of its audit log.
type Server struct {
	MaxSandboxes int           `doc:"sandboxes at once, of all tenants (default 1024)"`
	MaxMemory    int64         `doc:"the sum of all memory limits; if it is set, it alone decides what is admitted (default 4 times the real memory)"`
	QueueTimeout time.Duration `doc:"how long a request waits for room before it gets 429 (default 2s)"`
	AuditMaxAge  time.Duration `doc:"remove audit records older than this, such as 90d; checked at the start and each hour (default none)"`
	AuditMaxSize int64         `doc:"remove the oldest audit records beyond this size, such as 20g; also checked whenever the log has grown by an eighth of it (default none)"`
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
	if t.BaseImages == nil {
		t.BaseImages = []string{StockImage}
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
