package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/textfile"
	"github.com/sable/sable/internal/config/quantity"
)

const (
	version = "1"
	maxFile = 4 << 20
)

// Load reads the file at path, or else the one that SABLE_CONFIG names. With
// neither it returns None.
func Load(path string) (*Config, error) {
	path = cmp.Or(path, os.Getenv("SABLE_CONFIG"))
	c := None()
	if path == "" {
		return c, nil
	}
	data, err := readFile(path)
	if err == nil {
		c.Path, err = filepath.Abs(path)
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	if err != nil {
		return nil, errdefs.Invalidf("cannot read the config %s: %w; correct {ConfigFile} or SABLE_CONFIG", path, err)
	}
	c.addTemplate(Default, location{})
	var first, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err = decoder.Decode(&first); errors.Is(err, io.EOF) {
		return c, nil
	}
	if err == nil {
		if err = decoder.Decode(&second); err == nil {
			return nil, location{path, second.Line}.errorf("a second document starts here; keep all in one, with no ---")
		}
	}
	if !errors.Is(err, io.EOF) {
		if line, what := oddSpace(data); line > 0 {
			return nil, errdefs.Invalidf("%s, %s; that is not YAML, and line %d has %s, so write plain spaces there", path, syntaxError(err), line, what)
		}
		return nil, errdefs.Invalidf("%s, %s; that is not YAML, so check the indentation and brackets there, and quote values that start with @ or *", path, syntaxError(err))
	}
	return c, c.read(node{Node: first.Content[0], file: path, line: first.Content[0].Line})
}

// syntaxError adds the line that the YAML parser leaves out if it is the first. The parser's errors are only text.
func syntaxError(err error) string {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	if strings.HasPrefix(text, "line ") || strings.Contains(text, "anchor") {
		return text
	}
	return "line 1: " + text
}

// oddSpace finds the first line with what looks like a space, and is none to YAML.
func oddSpace(data []byte) (number int, what string) {
	for i, line := range strings.Split(textfile.WithLF(textfile.Decode(data)), "\n") {
		switch line, _, _ = strings.Cut(line, "#"); {
		case strings.HasPrefix(strings.TrimLeft(line, " "), "\t") && strings.TrimSpace(line) != "":
			return i + 1, "a tab in its indentation"
		case strings.Contains(line, "\u00a0"):
			return i + 1, "a no-break space"
		}
	}
	return 0, ""
}

func readFile(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if len(data) > maxFile {
		return nil, errors.New("it is larger than 4 MiB")
	}
	return data, err
}

func (c *Config) read(root node) error {
	// The version comes first, since a later one may have keys that this does not know.
	err := root.entries(func(key string, n node) error {
		if key == "version" && n.Value != version {
			return n.errorf("this sable reads version %s, not %q; upgrade sable, or write version: %[1]s", version, n.Value)
		}
		return nil
	})
	if err != nil {
		return err
	}
	named := func(read func(string, node) error) reader {
		return func(n node) error {
			return n.entries(func(name string, value node) error {
				if err := CheckName(name); err != nil {
					return value.errorf("%w", err)
				}
				return read(name, value)
			})
		}
	}
	return mapping(map[string]reader{
		"version":   func(node) error { return nil },
		"templates": named(c.readTemplate),
		"tenants":   named(c.readTenant), // keys are read in order, so the templates are known by then
		"server": mapping(map[string]reader{
			"max_sandboxes":  parsed(&c.Server.MaxSandboxes, quantity.Count),
			"max_memory":     parsed(&c.Server.MaxMemory, quantity.Size),
			"queue_timeout":  parsed(&c.Server.QueueTimeout, quantity.Time),
			"audit_max_age":  parsed(&c.Server.AuditMaxAge, retention),
			"audit_max_size": parsed(&c.Server.AuditMaxSize, quantity.Size),
		}),
	})(root)
}

func (c *Config) readTenant(tenant string, n node) error {
	t := &Tenant{}
	c.Tenants[tenant] = t
	err := mapping(map[string]reader{
		"templates": texts(&t.Templates, func(name string) error {
			if c.Templates[name] == nil {
				return fmt.Errorf("there is no template %q; define it under templates, or use one of %s", name, list(c.Templates))
			}
			return nil
		}),
		"secrets": texts(&t.Secrets, func(name string) error {
			for _, template := range c.Templates {
				if slices.ContainsFunc(template.Spec.Network.Secrets, func(s string) bool { return SecretName(s) == name }) {
					return nil
				}
			}
			return errors.New("no template has a secret of that name; grant the NAME of a template's NAME@HOST")
		}),
		"max_sandboxes":  parsed(&t.MaxSandboxes, quantity.Count),
		"max_memory":     parsed(&t.MaxMemory, quantity.Size),
		"rate":           parsed(&t.Rate, quantity.Number),
		"max_requests":   parsed(&t.MaxRequests, quantity.Count),
		"build_template": scalar(func(name string) error { t.BuildTemplate = name; return nil }),
		"base_images":    texts(&t.BaseImages, nil),
		"max_storage":    parsed(&t.MaxStorage, quantity.Size),
	})(n)
	if granted := c.Tenant(tenant).Templates; err == nil && t.BuildTemplate != "" && !slices.Contains(granted, t.BuildTemplate) {
		return n.errorf("build_template is %q, which is not among the tenant's templates; add it there, or use one of %s", t.BuildTemplate, strings.Join(granted, ", "))
	}
	return err
}

// retention refuses zero, which would stand for no limit.
func retention(text string) (time.Duration, error) {
	if age, ok := quantity.Age(text); ok && age > 0 {
		return age, nil
	}
	return 0, errors.New("not an age with a unit; write one such as 12h or 90d")
}

func sortedKeys[T any](m map[string]T) []string { return slices.Sorted(maps.Keys(m)) }
