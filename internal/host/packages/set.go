// Package packages is the host's knowledge of installed packages: what may be
// asked for, where the user's indexes are, how an installer is run, and the store
// of finished package layers. It runs nothing itself. docs/reference/packages.md is its manual.
//
// # The installer
//
// One process runs as many installers as there are processors, and at least two. No tenant gets all of those slots, and
// no quota counts their memory. Processes that want the same layer wait for one installation. Limits are no part of a
// layer's identity, and a back end that cannot make so large a sandbox uses the run's. If the interpreter has no pip,
// Sable runs the one that Python bundles, or else fetches one from the index.
//
// npm may leave out an optional package that cannot be built, but one that could not be downloaded fails the
// installation. npm's allow-remote is all unless you set it, since the installer reaches only the hosts that you name.
//
// # Safety settings
//
// They are part of a layer's identity. This is what an older installer in the sandbox does with them:
//
//   - pip applies uploaded-prior-to from 22.3, if the index gives upload times. It needs 26.0 for only-final and
//     all-releases, 25.3 for build-constraint, and 22.1 for check-build-dependencies.
//   - An older npm holds back the packages of min-release-age-exclude too. Under allow-scripts and its kin, it refuses
//     any package that has an install script. It refuses allow-git and its kin unless the value is all.
//
// From the pip.conf of a --python venv, Sable takes only the settings that can forbid: uploaded-prior-to,
// require-hashes, only-binary and only-final.
//
// # The cache
//
// A back end that cannot learn an image's ID goes by the interpreter and the distribution. A layer whose index was not
// recorded is used until it is refreshed. A layer stops being transient once a flag, a template or a refresh asks for
// the same set. A tenant can tell by the delay whether a set has been asked for before. A script's requires-python and
// tool table are not read. In a writable mount, no link or include of a requirements file or a folder of wheels is
// followed out of the mount.
//
// Earlier releases of Sable let npm 12 skip install scripts. If a package layer of theirs has a package with such a
// script, and the image's npm is 12 or later, its next use installs it again, and fails if it cannot.
//
// # Installs by the code
//
// A --python environment and a package layer are read-only on every back end, and some back ends cannot overlay them.
// So Python does the work: the drivers' sitecustomize.py puts ~/.local first, and in a process that imports pip, makes
// it sys.prefix. To uninstall, pip gets a folder of links to the environment's files, which then replaces the original
// on sys.path. The guest writes wrapper scripts that keep the hook on PYTHONPATH. A sandbox with no such environment or
// package layer has neither that hook nor wrappers.
package packages

import (
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
)

// Set is sable.Packages.
type Set struct {
	Pip         []string
	Constraints []string
	NPM         []string
	Apt         []string
	ScriptDeps  bool
	AllowHosts  []string
}

// Kind is an installer.
type Kind string

// The kinds.
const (
	Pip Kind = "pip"
	NPM Kind = "npm"
)

// Want is what goes into one package layer, in a form that is the same however it was spelled and ordered.
type Want struct {
	Kind         Kind     `json:"kind"`
	Requirements []string `json:"requirements"`
	Options      []string `json:"options,omitempty"` // lines of a requirements file, whose order matters
	Constraints  []string `json:"constraints,omitempty"`
}

// Wants checks the set, and returns a Want for each package layer that it needs.
func (s Set) Wants() (wants []Want, err error) {
	pip, npm := Want{Kind: Pip}, Want{Kind: NPM}
	if pip.Requirements, pip.Options, err = parseLines(s.Pip); err != nil {
		return nil, err
	}
	constraints, options, err := parseLines(s.Constraints)
	if err != nil {
		return nil, err
	}
	pip.Constraints, pip.Options = constraints, append(pip.Options, options...)
	for _, spec := range s.NPM {
		spec = strings.TrimSpace(spec)
		if !npmSpec().MatchString(spec) {
			return nil, errdefs.Invalidf("%s is not a package of an npm registry; give one at a time, such as lodash, zod@3 or @scope/name@^1.2", quoted(spec))
		}
		npm.Requirements = append(npm.Requirements, spec)
	}
	for _, want := range []Want{pip, npm} {
		if len(want.Requirements) > 0 {
			want.Requirements = sorted(want.Requirements)
			want.Constraints = sorted(want.Constraints)
			wants = append(wants, want)
		}
	}
	return wants, nil
}

const npmName = `(@\w[\w.~-]*/)?\w[\w.~-]*`

var npmSpec = pattern(`^` + npmName + `(@npm:` + npmName + `)?(@[\w^~<>=*][\w^~<>=*.|+ -]*)?$`)

func sorted(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// quoted shows what a caller wrote, unless that may hold a password.
func quoted(text string) string {
	if hasLogin().MatchString(text) {
		return "a URL"
	}
	return `"` + termsafe.Line(text, 200) + `"`
}

// Names returns the requirements without their hashes.
func (w Want) Names() []string {
	names := make([]string, len(w.Requirements))
	for i, line := range w.Requirements {
		names[i], _, _ = strings.Cut(line, " --hash")
	}
	return names
}

// String names the first few requirements.
func (w Want) String() string {
	const most = 5
	names := w.Names()
	if len(names) > most {
		names = append(names[:most], "…")
	}
	return termsafe.Line(strings.Join(names, ", "), 200)
}
