package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestAConfigAsSaved(t *testing.T) {
	file := filepath.Join(t.TempDir(), "sable.yaml")
	load := func(text string) (*Config, error) {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return Load(file)
	}
	c, err := load("\ufefftemplates:\r\n  default:\r\n    packages: [w/a-1-py3-none-any.whl]\r\n    limits: {timeout: 2.5E+00, pids_limit: 1.0e2, memory: 2.68435456E+08}\r\n")
	if err != nil {
		t.Fatal(err)
	}
	spec := c.Templates[Default].Spec
	if l := c.Templates[Default].Limits; l.Timeout != 2500*time.Millisecond || l.Pids != 100 || l.Memory != 256<<20 {
		t.Errorf("got %+v", l)
	}
	if want := filepath.Base(filepath.Dir(file)) + "/w/a-1-py3-none-any.whl"; !strings.HasSuffix(spec.Packages.Pip[0], want) {
		t.Errorf("the wheel is %q, and not beside the config", spec.Packages.Pip)
	}
	for text, want := range map[string]string{
		"templates:\n\tdefault: {}\n":                       "line 2 has a tab",
		"version:\u00a01\ntemplates: {}\n":                  "line 1 has a no-break space",
		"templates: {default: {limits: {pids_limit: 1.5}}}": "not a whole number",
	} {
		if _, err := load(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
