// Package packages is the host's knowledge of installed packages: what may be
// asked for, where the user's indexes are, how an installer is run, and the store
// of finished package layers. It runs nothing itself. docs/reference/packages.md is its manual.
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
