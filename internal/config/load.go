package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/amount"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/driver"
	"github.com/sable/sable/internal/egress"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/mounts"
)

const (
	version = "1"
	maxFile = 4 << 20
)

// Load reads the file at path, or else the one that SABLE_CONFIG names. With
// neither it returns None.
func Load(path string) (*Config, error) {
	if path == "" {
		if path = os.Getenv("SABLE_CONFIG"); path == "" {
			return None(), nil
		}
	}
	c := None()
	data, err := readFile(path)
	if err == nil {
		c.Path, err = filepath.Abs(path)
	}
	if inner := (*fs.PathError)(nil); errors.As(err, &inner) {
		err = inner.Err
	}
	if err != nil {
		return nil, fault.Invalidf("cannot read the config %s: %w; correct --config or SABLE_CONFIG", path, err)
	}
	c.Templates[Default].Spec.Protect = []string{c.Path}
	var first, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	if err = decoder.Decode(&first); errors.Is(err, io.EOF) {
		return c, nil
	}
	if err == nil {
		if err = decoder.Decode(&second); err == nil {
			return nil, place{path, second.Line}.errorf("a second document starts here; keep all in one, with no ---")
		}
	}
	if !errors.Is(err, io.EOF) {
		cause := strings.TrimPrefix(err.Error(), "yaml: ")
		if !strings.HasPrefix(cause, "line ") && !strings.Contains(cause, "anchor") {
			cause = "line 1: " + cause // the parser leaves that one out
		}
		return nil, fault.Invalidf("%s, %s; that is not YAML, so check the indentation and brackets there, and quote values that start with @ or *", path, cause)
	}
	return c, c.read(node{Node: first.Content[0], file: path, line: first.Content[0].Line})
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
			"max_sandboxes": parsed(&c.Server.MaxSandboxes, amount.Count),
			"max_memory":    parsed(&c.Server.MaxMemory, amount.Size),
			"queue_timeout": parsed(&c.Server.QueueTimeout, amount.Time),
		}),
	})(root)
}

func (c *Config) readTemplate(name string, n node) error {
	t := &Template{Name: name, where: n.place()}
	c.Templates[name] = t
	spec, network := &t.Spec, &t.Spec.Network
	spec.Protect = []string{c.Path}
	err := mapping(map[string]reader{
		"backend":   text(&t.Backend),
		"runtime":   text(&t.Runtime),
		"isolation": parsed(&spec.Isolation, parseLevel),
		"image":     text(&spec.Image),
		"python":    parsed(&spec.Python, c.python),
		"limits":    t.readLimits,
		"env":       pairs(&spec.Env, "variable", "NAME"),
		"packages":  c.readPackages(t),

		"kubernetes": c.readCluster(&t.Cluster),

		"kernel":           parsed(&t.Kernel, c.hostPath),
		"unsafe_emulation": flag(&t.UnsafeEmulation),

		"workspace":     parsed(&spec.Workspace, c.hostPath),
		"volumes":       sequence(&spec.Mounts, c.volume),
		"hide":          texts(&spec.Hide, func(glob string) error { return mounts.CheckGlobs("hide", []string{glob}) }),
		"no_hide":       flag(&spec.NoHide),
		"unsafe_mounts": flag(&spec.UnsafeMounts),

		"allow_hosts":     texts(&network.AllowHosts, func(s string) error { return checkNetwork(egress.Config{Allow: []string{s}}) }),
		"add_hosts":       texts(&network.AddHosts, func(s string) error { return checkNetwork(egress.Config{Pins: []string{s}}) }),
		"secrets":         texts(&network.Secrets, nil),
		"max_connections": parsed(&network.MaxConnections, amount.Count),
		"max_traffic":     parsed(&network.MaxTraffic, amount.Traffic),

		"strict":          boolean(&t.Strict, func(b bool) *bool { return &b }),
		"accept_weakened": texts(&spec.AcceptWeakened, nil),
		"pool":            parsed(&t.Pool, parsePool),
		"preload":         texts(&t.Preload, driver.CheckModule),
		"fork":            boolean(&t.Fork, func(b bool) *bool { return &b }),
	})(n)
	if err != nil {
		return err
	}
	if err := checkNetwork(egress.Config{Allow: network.AllowHosts, Pins: network.AddHosts, Secrets: network.Secrets, MaxConnections: network.MaxConnections}); err != nil {
		return n.errorf("%w", err)
	}
	return nil
}

// checkNetwork checks the rules alone. A secret needs its value only where its template is used.
func checkNetwork(network egress.Config) error {
	network.Getenv = func(name string) string {
		if slices.ContainsFunc(network.Secrets, func(s string) bool { return SecretName(s) == name }) {
			return "set"
		}
		return ""
	}
	gateway, err := egress.New(network)
	if err == nil {
		gateway.Close()
	}
	return err
}

func parsePool(text string) (*int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return nil, fmt.Errorf("%q is not the size of a pool; give a whole number, or 0 for none", text)
	}
	return &n, nil
}

func parseLevel(text string) (sable.Level, error) {
	level := sable.Level(text)
	if !slices.Contains([]sable.Level{sable.LevelProcess, sable.LevelContainer, sable.LevelUserKernel, sable.LevelVM, sable.LevelHosted}, level) {
		return "", fmt.Errorf("%q is not an isolation level; use process, container, user-kernel, vm or hosted", text)
	}
	return level, nil
}

func (t *Template) readLimits(n node) error {
	known := map[string]reader{}
	for _, f := range t.Limits.fields(&api.Limits{}) {
		known[f.name] = scalar(f.set)
	}
	if err := mapping(known)(n); err != nil {
		return err
	}
	if _, err := t.Limits.Served(); err != nil {
		return n.errorf("%w", err)
	}
	return nil
}

// hostPath takes a relative path to be beside the config, wherever Sable was started.
func (c *Config) hostPath(path string) (string, error) {
	switch {
	case path == "" || path[0] == '~':
		return "", fmt.Errorf("%q is not a path, since no shell reads this file; write it out in full", path)
	case filepath.IsAbs(path):
		return path, nil
	}
	return filepath.Join(filepath.Dir(c.Path), path), nil
}

// python leaves a bare name for the PATH.
func (c *Config) python(path string) (string, error) {
	if filepath.Base(path) == path {
		return path, nil
	}
	return c.hostPath(path)
}

func (c *Config) volume(text string) (sable.Mount, error) {
	mount, err := ParseVolume(text)
	if err == nil {
		mount.Host, err = c.hostPath(mount.Host)
	}
	return mount, err
}

// ParseVolume reads HOST:GUEST[:ro|:rw].
func ParseVolume(text string) (sable.Mount, error) {
	drive := filepath.VolumeName(text) // C: on Windows
	parts := strings.Split(text[len(drive):], ":")
	if len(parts) == 2 {
		parts = append(parts, "ro")
	}
	if len(parts) != 3 || parts[2] != "ro" && parts[2] != "rw" {
		return sable.Mount{}, fmt.Errorf("%q is not a mount; write HOST:GUEST, HOST:GUEST:ro or HOST:GUEST:rw", text)
	}
	return sable.Mount{Host: drive + parts[0], Guest: parts[1], Writable: parts[2] == "rw"}, nil
}

func (c *Config) readTenant(name string, n node) error {
	t := &Tenant{}
	c.Tenants[name] = t
	return mapping(map[string]reader{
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
		"max_sandboxes": parsed(&t.MaxSandboxes, amount.Count),
		"max_memory":    parsed(&t.MaxMemory, amount.Size),
		"rate":          parsed(&t.Rate, amount.Number),
		"max_requests":  parsed(&t.MaxRequests, amount.Count),
	})(n)
}

func sortedKeys[T any](m map[string]T) []string { return slices.Sorted(maps.Keys(m)) }
