package packages

import (
	"fmt"
	"net/http"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/host/packages/indextest"
)

// configure leaves only env and the files, at $DIR, to say where the index is. Nothing here dials it.
func configure(t *testing.T, files map[string]string, env ...string) {
	dir, real := folder(t, files), systemPipFile
	systemPipFile = dir + "/etc/pip.conf"
	t.Cleanup(func() { systemPipFile = real })
	for name := range indextest.Env("", "") {
		t.Setenv(name, "")
	}
	for _, variable := range append([]string{"HOME=$DIR", "XDG_CONFIG_HOME=", "XDG_CONFIG_DIRS=$DIR/xdg", "npm_config_globalconfig=$DIR/etc/npmrc"}, env...) {
		name, value, _ := strings.Cut(strings.ReplaceAll(variable, "$DIR", dir), "=")
		t.Setenv(name, value)
	}
}

func find(t *testing.T, kind Kind, rules ...string) *Index {
	t.Helper()
	x, err := FindIndex(kind)
	if err != nil {
		t.Fatal(err)
	} else if !reflect.DeepEqual(x.Rules, rules) {
		t.Errorf("the rules are %q, want %q", x.Rules, rules)
	}
	return x
}

func TestTheDefaultIndexes(t *testing.T) {
	configure(t, nil)
	if x := find(t, Pip, "@pypi", "pypi.org:443"); x.named != nil {
		t.Errorf("%q may be private", x.named)
	}
	find(t, NPM, "registry.npmjs.org:443")
}

func TestPipsConfigurationInItsOrder(t *testing.T) {
	files := map[string]string{
		"etc/pip.conf":         "[global]\nindex-url = https://system.test/simple\nextra-index-url =\n  http://a.test:81/\n  # no\n  http://localhost:82/\ntrusted_host: a.test\n",
		".config/pip/pip.conf": "[global]\nindex-url=https://user.test/simple\n[download]\nindex-url=https://download.test/\n",
		"named.conf":           "[install]\nindex-url=https://install.test/\n[global]\nindex-url=https://global.test/\nextra-index-url=\n",
	}
	configure(t, files)
	if x := find(t, Pip, "127.0.0.1:82", "a.test:81", "user.test:443"); x.settings["PIP_TRUSTED_HOST"] != "a.test" {
		t.Errorf("the settings are %q", x.settings)
	}
	configure(t, files, "PIP_CONFIG_FILE=$DIR/named.conf")
	find(t, Pip, "install.test:443")
	configure(t, files, "PIP_CONFIG_FILE="+os.DevNull, "PIP_INDEX_URL=https://[2001:db8::1]:8443/")
	find(t, Pip, "[2001:db8::1]:8443")
	configure(t, files, "PIP_NO_INDEX=yes", "PIP_FIND_LINKS=https://links.test/")
	find(t, Pip, "links.test:443")
}

func TestLoginsAndKeysStayOnTheHost(t *testing.T) {
	ca := egresstest.NewSite(t, http.NotFoundHandler()).CA
	configure(t, map[string]string{
		"ca.pem": "-----BEGIN PRIVATE KEY-----\ncanaryAA\n-----END PRIVATE KEY-----\n" + ca,
		".netrc": "machine other.test login a password canary0\nmachine c.test\n login me\n password canary3\ndefault login a password canary0",
		".npmrc": "; a comment\nregistry = https://a.test/npm/ # ours\n@s:registry=\"https://b.test/\"\n//a.test/npm/:_authToken=${TOKEN}\n" +
			"//b.test/:username=me\n//b.test/:_password=Y2FuYXJ5\n//other.test/:_authToken=canary0\nca[]=" + fmt.Sprintf("%q", ca),
	}, "PIP_INDEX_URL=https://me%40x:canary%2F1@a.test/", "PIP_EXTRA_INDEX_URL=https://canary2@b.test/ https://c.test/", "PIP_CERT=$DIR/ca.pem", "TOKEN=canary4")
	for x, want := range map[*Index][]string{
		find(t, Pip, "a.test:443", "b.test:443", "c.test:443"): {"a.test:443 canary/1", "b.test:443 canary2", "c.test:443 canary3"},
		find(t, NPM, "a.test:443", "b.test:443"):               {"a.test:443 canary4", "b.test:443 " + basic("me", "canary")},
	} {
		config := egress.Config{Allow: x.Rules, Secrets: x.Secrets}
		x.Adjust(&config)
		var got []string
		for _, secret := range x.Secrets {
			name, host, _ := strings.Cut(secret, "@")
			got = append(got, host+" "+config.Getenv(name))
		}
		if !reflect.DeepEqual(sorted(got), want) {
			t.Errorf("the secrets of %s are %q", x.kind, got)
		}
		gateway, err := egress.New(config)
		if err != nil {
			t.Fatal(err)
		}
		job := x.Job(Key{Want: Want{Kind: x.kind}}, "python3", gateway.Env("/sable"), gateway.Guest().CA)
		text := fmt.Sprintf("%s", job)
		if strings.Contains(text, "canary") || strings.Count(text, "sable-secret-") != len(want) || string(job.Files["ca.pem"]) != gateway.Guest().CA+ca {
			t.Errorf("the job of %s is %s", x.kind, text)
		}
	}
}

func TestAnIndexThatCannotBeUsedIsNotReplacedByThePublicOne(t *testing.T) {
	for variable, words := range map[string]string{
		"PIP_INDEX_URL=file:///srv/canary":               "pip's index-url is not an http",
		"PIP_FIND_LINKS=ftp://links.test/":               "pip's find-links is not an http",
		"PIP_INDEX_URL=http://me:canary@a.test/":         "only over HTTPS",
		"PIP_CERT=$DIR/absent.pem":                       "no certificate",
		"NPM_CONFIG_REGISTRY=a.test":                     "npm's registry is not an http",
		"npm_config_registry=http://me:canary@a.test:1/": "only over HTTPS",
	} {
		t.Run(variable, func(t *testing.T) {
			configure(t, nil, variable)
			_, err := FindIndex(Kind(strings.ToLower(variable[:3])))
			wantInvalid(t, variable, err, words)
		})
	}
}
