package packages

import (
	"cmp"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/textfile"
	"github.com/sable/sable/internal/host/egress"
	"github.com/sable/sable/internal/protocol/egressmsg"
)

// Index is where the user's own installer would look for packages. It is found by
// reading that installer's configuration, and never a project's, which a sandbox may have written.
type Index struct {
	// Rules let a sandbox reach it, and Secrets add its logins on the way, as in egress.Config.
	Rules, Secrets []string
	// Pins give addresses to those of its hosts that have none.
	Pins []string

	kind     Kind
	named    []string          // those of its hosts that are not the public indexes'
	settings map[string]string // for the installer; ${NAME} stands for a secret
	values   map[string]string // the secrets, by name
	local    Local
	proxy    string
	ca       []byte // PEM
}

// FindIndex reads the configuration for one kind of installer.
func FindIndex(kind Kind) (*Index, error) {
	x := &Index{kind: kind, settings: map[string]string{}, values: map[string]string{}}
	read := x.readPip
	if kind == NPM {
		read = x.readNPM
	}
	if err := read(); err != nil {
		return nil, err
	}
	x.Rules = sorted(x.Rules)
	return x, nil
}

// Adjust completes the gateway of a sandbox that has x's Rules and Secrets.
func (x *Index) Adjust(config *egress.Config) {
	config.Private, config.Roots = x.named, x.ca
	config.Dial = x.local.dial
	config.FetchOnly = true // the same login often publishes, and install scripts have its placeholder
	config.MinMasked = 16   // a shorter password would turn up in packages by chance, and masking it would damage them
	config.Getenv = func(name string) string {
		if name == "HTTPS_PROXY" && x.proxy != "" {
			return x.proxy
		}
		return cmp.Or(x.values[name], os.Getenv(name))
	}
}

// allow checks the URL of a setting, and adds its host.
func (x *Index) allow(setting, text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		// The value may hold a password, so it is not shown.
		return nil, errdefs.Invalidf("%s's %s is not an http or https URL, and packages are installed in a sandbox that has none of this machine's files; "+
			"serve them over HTTP, or change that setting", x.kind, setting)
	}
	x.Rules = append(x.Rules, address(u))
	switch host := strings.TrimSuffix(strings.ToLower(u.Hostname()), "."); host {
	case "registry.npmjs.org":
	case "registry.yarnpkg.com": // its files, like those of the next two, are on another host
		x.Rules = append(x.Rules, "@npm")
	case "pypi.org", "pypi.python.org":
		x.Rules = append(x.Rules, "@pypi")
	default:
		x.named = append(x.named, host)
	}
	return u, nil
}

// address is the rule for u's host and port.
func address(u *url.URL) string {
	host := u.Hostname()
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]))
}

// secret keeps a credential for u on the host, and returns what stands for it in settings.
func (x *Index) secret(u *url.URL, value string) (string, error) {
	if u.Scheme != "https" {
		return "", errdefs.Invalidf("%s has a login for %s, which Sable sends only over HTTPS so that install scripts cannot read it; use the index's https URL", x.kind, u.Host)
	}
	name := fmt.Sprintf("SABLE_INDEX_LOGIN_%d", len(x.values))
	x.values[name], x.Secrets = value, append(x.Secrets, name+"@"+address(u))
	return "${" + name + "}", nil
}

// trustFile adds the certificates of the file that a setting names, or with none, the system's.
func (x *Index) trustFile(file string) error {
	if file == "" {
		for _, file := range egressmsg.SystemRoots {
			if data, err := os.ReadFile(file); err == nil && x.trust(data) {
				break
			}
		}
		return nil
	}
	if data, err := os.ReadFile(expandHome(file)); err != nil || !x.trust(data) {
		return errdefs.Invalidf("%s is set to trust %q, from which no certificate can be read; name a PEM file there", x.kind, file)
	}
	return nil
}

// trust takes only certificates, since a key may lie beside them.
func (x *Index) trust(data []byte) (found bool) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			x.ca, found = append(x.ca, pem.EncodeToMemory(block)...), true
		}
	}
	return found
}

func expandHome(file string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(file, "~/") {
		return home + file[1:]
	}
	return file
}

// readConfig returns nothing for a file that is missing. One that cannot be read
// is an error, or packages would quietly come from the public index, and unchecked.
func readConfig(file string) (string, error) {
	data, err := os.ReadFile(expandHome(file))
	if _, statErr := os.Stat(expandHome(file)); err != nil && statErr == nil {
		return "", errdefs.Unavailablef("cannot read how packages are to be installed: %w; make that file readable", err)
	}
	return textfile.WithLF(textfile.Decode(data)), nil
}

// variables returns those of this process that have a value and start with prefix, whatever its case, without it.
func variables(prefix string) map[string]string {
	found := map[string]string{}
	for _, variable := range sorted(os.Environ()) {
		name, value, _ := strings.Cut(variable, "=")
		if len(name) > len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) && value != "" {
			name = name[len(prefix):]
			if name[0] != '/' {
				name = name[:1] + strings.ReplaceAll(name[1:], "_", "-")
				name = strings.ToLower(name)
			}
			found[name] = value
		}
	}
	return found
}

func isFalse(value string) bool {
	return map[string]bool{"0": true, "n": true, "no": true, "f": true, "false": true, "off": true}[strings.ToLower(value)]
}

func isTrue(value string) bool {
	return map[string]bool{"1": true, "y": true, "yes": true, "t": true, "true": true, "on": true}[strings.ToLower(value)]
}
