package config

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/amount"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/driver"
	"github.com/sable/sable/internal/egress"
	"github.com/sable/sable/internal/mounts"
)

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
