package packages

import (
	"net/url"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
)

// aptSpec has no name that ends with a dash, which asks apt to remove a package.
var aptSpec = pattern(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+](:[a-z0-9]+)?([=/][\w.+:~*-]*[\w+~*])?$`)

// aptScript takes the packages as its arguments. Without Pattern-Only, apt takes an unknown name with a dot or a plus for a regular expression.
const aptScript = `apt-get -q -o APT::Update::Error-Mode=any update &&
apt-get -q -y -o APT::Cmd::Pattern-Only=true -o Dpkg::Use-Pty=0 --no-install-recommends install -- "$@" &&
apt-get clean && rm -rf /var/lib/apt/lists/*`

// AptPackages checks them, and returns them in order, each once.
func (s Set) AptPackages() ([]string, error) {
	for _, spec := range s.Apt {
		if !aptSpec().MatchString(spec) {
			return nil, errdefs.Invalidf("%s is not a package of apt's; give one at a time, such as jq or libpq-dev=15.*", quoted(spec))
		}
	}
	return sorted(s.Apt), nil
}

// AptCommand returns the command that installs them as root, and its variables.
func AptCommand(names []string) (argv, env []string) {
	return append([]string{"/bin/sh", "-c", aptScript, "apt"}, names...), []string{"DEBIAN_FRONTEND=noninteractive"}
}

// publicName has no address, in any spelling. An image must not open a private one to itself by naming it.
var publicName = pattern(`^([a-z0-9-]+\.)+[a-z][a-z0-9-]*$`)

// AptSources reads a list of apt's sources, in either of its formats, or a list of mirrors. It returns a rule
// for each host there, and the paths of the lists of mirrors that it names.
func AptSources(text string) (rules, mirrorLists []string) {
	for line := range strings.Lines(text) {
		line, _, _ = strings.Cut(line, "#")
		for word := range strings.FieldsSeq(line) {
			u, err := url.Parse(strings.TrimPrefix(strings.TrimPrefix(word, "URIs:"), "mirror+"))
			switch {
			case err != nil:
			case u.Scheme == "file" && strings.Contains(word, "mirror+"):
				mirrorLists = append(mirrorLists, u.Path)
			case (u.Scheme == "http" || u.Scheme == "https") && publicName().MatchString(strings.ToLower(u.Hostname())):
				rules = append(rules, aptRule(u))
			}
		}
	}
	return sorted(rules), mirrorLists
}

// aptRule allows a redirect to HTTPS, and from a distribution's archive to its mirrors.
func aptRule(u *url.URL) string {
	host := strings.ToLower(u.Hostname())
	if slices.Contains([]string{"deb.debian.org", "security.debian.org"}, host) && u.Port() == "" {
		return "@apt"
	}
	return strings.TrimSuffix(host+":"+u.Port(), ":")
}
