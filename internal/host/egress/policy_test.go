package egress

import (
	"errors"
	"flag"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sable/sable/internal/base/errdefs"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The command line is parsed later, and wins.
	_ = flag.Set("rapid.nofailfile", "true")
	os.Exit(m.Run())
}

// portsOf returns the ports on which rule allows name.
func portsOf(t interface{ Fatal(...any) }, rule, name string) []uint16 {
	p, err := parsePolicy([]string{rule}, nil)
	if err != nil {
		t.Fatal(err)
	}
	h, err := parseHost(name)
	if err != nil {
		return nil
	}
	return p.ports(h)
}

func TestRulesMatch(t *testing.T) {
	web := []uint16{80, 443}
	for _, c := range []struct {
		rule, name string
		want       []uint16
	}{
		{"example.com", "example.com", web},
		{"Example.COM.", "eXample.com.", web},
		{"example.com:5432", "example.com", []uint16{5432}},
		{"example.com", "www.example.com", nil},
		{"example.com", "example.com..", nil},
		{"example.com", "example.com.evil.test", nil},
		{"example.com", "[example.com]", nil},
		{"k.test", "\u212a.test", nil},
		{"*.example.com", "a.b.example.com", web},
		{"*.example.com", "example.com", nil},
		{"*.example.com", ".example.com", nil},
		{"*.example.com", "badexample.com", nil},
		{"*.example.com", "evil.test\x00.example.com", nil},
		{"*.example.com", "evil.test%00.example.com", nil},
		{"*.example.com", "evil.test/.example.com", nil},
		{"*.example.com", "evil.test\r\n.example.com", nil},
		{"*.example.com", "::1%.example.com", nil},
		{"*.example.com", strings.Repeat("a", 64) + ".example.com", nil},
		{"10.0.0.0/24:22", "10.0.0.9", []uint16{22}},
		{"10.0.0.0/24", "10.0.1.9", nil},
		{"10.0.0.9", "::ffff:10.0.0.9", web},
		{"127.0.0.1", "127.1", nil},
		{"127.0.0.1", "0x7f000001", nil},
		{"[2001:db8::1]:8443", "2001:DB8:0::1", []uint16{8443}},
		{"[2001:db8::/32]:22", "2001:db8::5", []uint16{22}},
		{"2001:db8::/32", "2001:db8::5", web},
		{"0.0.0.0/0", "example.com", nil},
		{"@pypi", "files.pythonhosted.org", web},
		{"@npm", "registry.npmjs.org", web},
		{"@go", "sum.golang.org", web},
		{"@crates", "static.crates.io", web},
		{"@github", "github-cloud.githubusercontent.com", web},
		{"@github", "other.s3.amazonaws.com", nil},
		{"@apt", "deb.debian.org", web},
		{"@apt", "de.archive.ubuntu.com", web},
		{"@maven", "repo.maven.apache.org", web},
		{"@github", "codeload.github.com", web},
	} {
		if got := portsOf(t, c.rule, c.name); !slices.Equal(got, c.want) {
			t.Errorf("rule %q allows %q on %v, want %v", c.rule, c.name, got, c.want)
		}
	}
}

func TestBadConfigIsRefusedWithItsCause(t *testing.T) {
	secret := func(spec string) Config { return Config{Allow: []string{"a.test"}, Secrets: []string{spec}} }
	for want, cfg := range map[string]Config{
		"1 to 253":           allow(""),
		"not a URL":          allow("https://a.test"),
		"no path":            allow("a.test/simple"),
		"leading *.":         allow("*"),
		"from 1 to 65535":    allow("a.test:0"),
		"starts at 10.0.0.0": allow("10.0.0.1/8"),
		"@maven, @npm":       allow("@pip"),
		"by its address":     allow("!a.test"),
		"or @internet":       allow("@all"),
		"more than":          {Allow: []string{"a.test"}, Most: []string{"b.test"}},
		"127.0.0.1:PORT":     allow("localhost:8000"),
		"end in a number":    allow("2130706433"),
		"name, a colon":      {Pins: []string{"a.test:b.test"}},
		"out of range":       {MaxConnections: -1},
		"allow that host":    secret("KEY@b.test"),
		"a.test:8443":        secret("KEY@a.test:8443"),
		"set $UNSET":         secret("UNSET@a.test"),
		"with no $":          secret("hunter2@b.test"),
		"line break":         secret("BROKEN@a.test"),
		"be a wildcard":      secret("KEY@*.a.test"),
		"cannot carry it":    secret("KEY@a.test,header=host"),
		"variable's name":    secret("KEY=hunter2@a.test"),
		"SSL_CERT_FILE":      secret("KEY@a.test"),
	} {
		cfg.Getenv = func(name string) string {
			return lookupEnv([]string{"KEY=hunter2", "BROKEN=hunter2\n", "SSL_CERT_FILE=" + os.DevNull}, name)
		}
		_, err := New(cfg)
		if !errors.Is(err, errdefs.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q and no secret", err, want)
		}
	}
}

func TestPipDoesNotWaitForADeniedIndex(t *testing.T) {
	for want, cfg := range map[string]Config{"0": {}, "1": allow("a.test"), "": allow("@pypi")} {
		cfg.Getenv = func(string) string { return "" }
		g, err := New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		if got := g.Env("/")["PIP_RETRIES"]; got != want {
			t.Errorf("%v: PIP_RETRIES is %q, want %q", cfg.Allow, got, want)
		}
	}
}

// Few letters, so that names often share a beginning or an end.
var labels = rapid.SliceOfN(rapid.StringMatching(`[ab][ab_-]?`), 1, 4)

func TestMatchingIsByWholeLabels(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base := labels.Draw(t, "base")
		rule := strings.Join(base, ".")
		name := rapid.StringMatching(`([ab]\.?){0,3}`).Draw(t, "before") + rule + rapid.StringMatching(`(\.?[ab])?`).Draw(t, "after")
		parts := strings.Split(name, ".")
		if got := portsOf(t, rule, name) != nil; got != slices.Equal(parts, base) {
			t.Fatalf("%q allows %q: %v", rule, name, got)
		}
		beneath := len(parts) > len(base) && slices.Equal(parts[len(parts)-len(base):], base)
		if got := portsOf(t, "*."+rule, name) != nil; got != beneath {
			t.Fatalf("*.%s allows %q: %v", rule, name, got)
		}
	})
}

// CVE-2022-24825.
func TestCaseAndATrailingDotDoNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		name := strings.Join(labels.Draw(t, "name"), ".")
		respell := func() string {
			return strings.Map(func(c rune) rune {
				if c >= 'a' && rapid.Bool().Draw(t, "upper") {
					return c - 'a' + 'A'
				}
				return c
			}, name) + rapid.SampledFrom([]string{"", "."}).Draw(t, "dot")
		}
		if rule, asked := respell(), respell(); portsOf(t, rule, asked) == nil {
			t.Fatalf("%q does not allow %q", rule, asked)
		}
	})
}

func TestAForeignByteNeverMatches(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := rapid.Byte().Filter(func(c byte) bool { return !plainName.Match([]byte{c}) && c != '.' }).Draw(t, "byte")
		name := "www.example.com"
		i := rapid.IntRange(0, len(name)).Draw(t, "at")
		name = name[:i] + string([]byte{c}) + name[i:]
		if portsOf(t, "*.example.com", name) != nil {
			t.Fatalf("%q is allowed", name)
		}
	})
}

var plainName = regexp.MustCompile(`(?-i)^[A-Za-z0-9_-]{1,63}(\.[A-Za-z0-9_-]{1,63})*\.?$`)

func FuzzHostMatching(f *testing.F) {
	for _, rule := range []string{"example.com", "*.example.com:8080", "10.0.0.0/8", "[::1]:22"} {
		for _, name := range []string{"example.com.", "A.example.com", "a\x00.example.com", "10.1.2.3", "::ffff:10.0.0.1", "::1"} {
			f.Add(rule, name)
		}
	}
	f.Fuzz(func(t *testing.T, rule, name string) {
		p, ruleErr := parsePolicy([]string{rule}, nil)
		h, err := parseHost(name)
		if err != nil {
			return
		}
		if again, err := parseHost(h.String()); err != nil || again != h {
			t.Fatalf("%q reads as %v, and that as %v, %v", name, h, again, err)
		}
		_, notAddress := netip.ParseAddr(name)
		if notAddress != nil && !plainName.MatchString(name) {
			t.Fatalf("%q is taken for a name", name)
		}
		if ruleErr != nil || notAddress == nil || strings.HasPrefix(rule, "@") {
			return
		}
		// A second opinion, by way of a regular expression.
		written, _, _ := strings.Cut(rule, ":")
		pattern := strings.Replace(regexp.QuoteMeta(strings.TrimSuffix(written, ".")), `\*`, `.+`, 1)
		want := p.rules[0].prefix == netip.Prefix{} && regexp.MustCompile(`(?i)^`+pattern+`\.?$`).MatchString(name)
		if got := p.ports(h) != nil; got != want {
			t.Fatalf("%q allows %q: %v", rule, name, got)
		}
	})
}
