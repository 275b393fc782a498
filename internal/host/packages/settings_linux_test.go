package packages

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestSettingsAreFoundAsTheInstallerWould(t *testing.T) {
	zone := time.Local
	time.Local = time.FixedZone("", 2*60*60)
	t.Cleanup(func() { time.Local = zone })
	configure(t, map[string]string{
		"etc/pip.conf":         "[global]\nonly-binary = :all:\npre = yes\nno-dependencies = true\n[download]\nprefer-binary = 1",
		".config/pip/pip.conf": "[install]\nuploaded_prior_to = 2026-01-02 03:04\nno-binary =\n a\n b\nconstraint = ~/pins https://a.test/pins",
		"pins":                 "# ours\nIDNA < 3\n-c more",
		"more":                 "six==1.16",
		"venv/pip.conf":        "[global]\nrequire-hashes = 1\nuploaded-prior-to = P0D\nall-releases = :all:",
		"etc/npmrc":            "before=2020-01-01\nallow-scripts[]=a\nallow-git=none\nengine-strict=true",
		".npmrc":               "ignore-scripts\nallow-scripts[]=b\nallow-scripts[]=c\nfund=false\nengine-strict=false",
	}, "PIP_PRE=0", "PIP_ONLY_BINARY=c", "PIP_NO_INDEX=1", "NPM_CONFIG_MIN_RELEASE_AGE=3")
	for kind, want := range map[Kind]Settings{
		Pip: {
			"only-binary=:all:", "no-binary=a,b", "only-binary=c", "require-hashes=1", "no-deps=1", "uploaded-prior-to=2026-01-02T01:04:00+00:00",
			"constraint=idna<3", "constraint=six==1.16", "constraint=--constraint https://a.test/pins",
		},
		NPM: {"min-release-age=3", "ignore-scripts=true", "allow-scripts=b,c", "allow-git=none"},
	} {
		if got, err := FindSettings(kind, os.Getenv("HOME")+"/venv", nil); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s has %q, %v, want %q", kind, got, err, want)
		}
	}
}

func TestASettingThatCannotBeAppliedIsRefused(t *testing.T) {
	for variable, words := range map[string]string{
		"PIP_UPLOADED_PRIOR_TO=last week":          "give a time such as",
		"PIP_REQUIRE_HASHES=always":                "true or false",
		"PIP_CONSTRAINT=$DIR/absent":               "cannot apply pip's constraint",
		"PIP_CONSTRAINT=https://me:canary@a.test/": "holds a login",
	} {
		configure(t, nil, variable)
		_, err := FindSettings(Pip, "", nil)
		wantInvalid(t, strings.Split(variable, "=")[0], err, words)
	}
}
