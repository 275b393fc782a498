package config

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
)

func load(t *testing.T, text string) (*Config, error) {
	path := filepath.Join(t.TempDir(), "sable.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path)
}

func TestLoad(t *testing.T) {
	c, err := load(t, `
version: 1
tenants:
  acme: {templates: [data], max_sandboxes: 20}
templates:
  base: &base
    backend: native
    limits: {memory: 1g, timeout: 60, max_timeout: 10m, idle_timeout: 15m, lifetime: 4h}
  data:
    <<: *base
    volumes: [in:/in]
    env: {N: 1}
    allow_hosts: [pypi.org]
`)
	if err != nil {
		t.Fatal(err)
	}
	data := c.Templates["data"]
	if data.Backend != "native" || data.Limits.Memory != 1<<30 || data.Limits.Timeout != time.Minute || data.Spec.Env["N"] != "1" {
		t.Errorf("the template is %+v", data)
	}
	if want := (sable.Mount{Host: filepath.Join(filepath.Dir(c.Path), "in"), Guest: "/in"}); data.Spec.Mounts[0] != want {
		t.Errorf("the mount is %+v, want %+v", data.Spec.Mounts[0], want)
	}
	for _, template := range c.Templates {
		if template.Spec.Protect[0] != c.Path {
			t.Errorf("template %s does not protect the config", template.Name)
		}
	}
	if acme, other := c.Tenant("acme"), c.Tenant("other"); acme.MaxSandboxes != 20 || other.Templates[0] != Default || len(other.Templates) != 1 {
		t.Errorf("the tenants are %+v and %+v", acme, other)
	}
}

func TestErrorsNameTheLineAndTheRemedy(t *testing.T) {
	const head = "templates:\n  a:\n"
	for text, want := range map[string][2]string{
		head + "    limits:\n      memory: lots":              {"line 4", "such as 512m"},
		head + "    limits:\n      pids-limit: 3":             {"line 4", "write pids_limit"},
		head + "    limits: {memory: 1k}":                     {"line 3", "16m or more"},
		head + "    limits: {timeout: 2m, max_timeout: 1m}":   {"line 3", "raise max_timeout"},
		head + "    pool: 1\n    user: root":                  {"line 4", "add writable_root: true"},
		head + "    writable_root: true\n    user: 'a b'":     {"line 4", "USER:GROUP"},
		head + "    imgae: x":                                 {"line 3", "use one of accept_weakened"},
		head + "    pool: -1":                                 {"line 3", "0 for none"},
		head + "    preload: [scikit-learn]":                  {"line 3", "as import takes it"},
		head + "    isolation: strong":                        {"line 3", "use process"},
		head + "    allow_hosts: pypi.org":                    {"line 3", "[a, b]"},
		head + "    allow_hosts:\n    - a.org\n    - http://": {"line 5", "allow_hosts"},
		head + "    secrets: [KEY@a.org]":                     {"line 2", "allow that host"},
		head + "    strict: maybe":                            {"line 3", "true or false"},
		head + "    workspace: ~/x":                           {"line 3", "in full"},
		head + "  a: {}":                                      {"line 3", "also on line 2"},
		head + "\timage: x":                                   {"line 3", "indentation"},
		"tenants:\n  acme:\n    templates: [nope]":            {"line 3", "use one of default"},
		"tenants:\n  acme: {secrets: [KEY]}":                  {"line 2", "NAME@HOST"},
		"tenants:\n  a b: {}":                                 {"line 2", "letters"},
		"a_later_key: 1\nversion: 2":                          {"line 2", "upgrade sable"},
		"- a":                                                 {"line 1", "key: value"},
		"{}\n---\n{}":                                         {"line 2", "keep all in one"},
	} {
		_, err := load(t, text)
		if !errors.Is(err, sable.ErrInvalid) || !strings.Contains(err.Error(), "sable.yaml, "+want[0]+":") || !strings.Contains(err.Error(), want[1]) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestServedKeepsTenantsApart(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("SABLE_HOME", dir+"/state/sable")
	if err := errors.Join(os.MkdirAll(dir+"/a/sub", 0o755), os.Symlink(dir+"/a", dir+"/link")); err != nil {
		t.Fatal(err)
	}
	const two = "\ntenants: {one: {templates: [x]}, two: {templates: [y]}}"
	for text, refusal := range map[string]string{
		"templates: {default: {workspace: DIR/a}}":                                                        "every tenant with no entry",
		"templates: {x: {volumes: ['DIR/a:/a:rw']}}\ntenants: {a: {templates: [x]}, b: {templates: [x]}}": "a folder of its own",
		"templates: {x: {workspace: DIR/a}, y: {volumes: ['DIR/link/sub:/a']}}" + two:                     "a folder of its own",
		"templates: {x: {volumes: ['DIR/state:/s'], unsafe_mounts: true}, y: {}}" + two:                   "SABLE_HOME",
		"templates: {default: {project: DIR/a}}":                                                          "every tenant with no entry",
		"templates: {default: {backend: process}}":                                                        "does not offer",
		"templates: {x: {workspace: DIR/a}, y: {workspace: DIR/b}}" + two:                                 "",
		"templates: {default: {volumes: ['DIR/a:/a']}, unused: {backend: process}}":                       "",
	} {
		c, err := load(t, strings.ReplaceAll(text, "DIR", dir))
		if err != nil {
			t.Fatal(err)
		}
		if _, err := c.Served(); (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%q: got %v, want %q", text, err, refusal)
		}
	}
}

func TestNarrow(t *testing.T) {
	template, err := Limits{Limits: sable.Limits{CPUTime: time.Minute}}.Served()
	if err != nil {
		t.Fatal(err)
	}
	narrow := func(body api.Limits) (Limits, error) {
		asked, err := ParseLimits(body)
		if err != nil {
			return asked, err
		}
		return template.Narrow(asked)
	}
	for _, wider := range []api.Limits{
		{Memory: "513m"}, {CPUs: "1.5"}, {CPUs: "Inf"}, {PidsLimit: "513"}, {Ulimit: "nofile=1025"}, {Disk: "257m"}, {OutputLimit: "2m"},
		{Memory: "64m", Disk: "33m"}, {MaxTimeout: "11m"}, {MaxTimeout: "unlimited"}, {CallLimits: api.CallLimits{Timeout: "unlimited"}}, {IdleTimeout: "16m"}, {Lifetime: "5h"}, {MaxLifetime: "25h"},
		{CallLimits: api.CallLimits{Timeout: "11m"}}, {CallLimits: api.CallLimits{CPUTime: "61"}},
	} {
		if _, err := narrow(wider); !errors.Is(err, ErrExceedsTemplate) {
			t.Errorf("%+v: got %v", wider, err)
		}
	}
	for _, bad := range []api.Quantity{"0", "-1", "1", "NaN", "big"} {
		if _, err := narrow(api.Limits{Memory: bad}); !errors.Is(err, sable.ErrInvalid) {
			t.Errorf("memory %q: got %v", bad, err)
		}
	}
	got, err := narrow(api.Limits{Memory: "64m", MaxLifetime: "1h", CallLimits: api.CallLimits{Timeout: "10m"}})
	if err != nil || got.Disk != 32<<20 || got.Timeout != 10*time.Minute || got.Lifetime != time.Hour || got.Pids != 512 {
		t.Errorf("got %+v, %v", got, err)
	}
	if again, err := ParseLimits(got.Body()); err != nil || again != got {
		t.Errorf("%+v came back as %+v, %v", got.Body(), again, err)
	}
}

func TestRetentionNeedsAUnit(t *testing.T) {
	for text, want := range map[string]time.Duration{"90d": 90 * 24 * time.Hour, "12h": 12 * time.Hour, "90": 0, "0d": 0, "-1h": 0} {
		if got, err := retention(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("%s: got %s, %v", text, got, err)
		}
	}
}
