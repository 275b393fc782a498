// Package packages is the host's knowledge of installed packages: what may be
// asked for, where the user's indexes are, how an installer is run, and the store
// of finished layers. It runs nothing itself. docs/packages.md is its manual.
package packages

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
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

// Where the code finds each kind of layer. Node looks for node_modules in every
// folder up to the root, which unlike NODE_PATH serves import as well as require.
const (
	pythonDir = "/python_modules"
	nodeDir   = "/node_modules"
)

// Guest returns where the code finds a layer of this kind.
func (k Kind) Guest() string { return map[Kind]string{Pip: pythonDir, NPM: nodeDir}[k] }

// Paths returns the folders that a layer of this kind adds to search paths, by variable.
func (k Kind) Paths() map[string]string {
	if k == NPM {
		return map[string]string{"PATH": nodeDir + "/.bin"}
	}
	return map[string]string{"PATH": pythonDir + "/site-packages/bin", "PYTHONPATH": pythonDir}
}

// Want is what goes into one layer, in a form that is the same however it was spelled and ordered.
type Want struct {
	Kind         Kind     `json:"kind"`
	Requirements []string `json:"requirements"`
	Options      []string `json:"options,omitempty"` // lines of a requirements file, whose order matters
	Constraints  []string `json:"constraints,omitempty"`
}

// Wants checks the set, and returns a Want for each layer that it needs.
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
		if spec = strings.TrimSpace(spec); !npmSpec().MatchString(spec) {
			return nil, fault.Invalidf("%s is not a package of an npm registry; give one at a time, such as lodash, zod@3 or @scope/name@^1.2", quoted(spec))
		}
		npm.Requirements = append(npm.Requirements, spec)
	}
	for _, want := range []Want{pip, npm} {
		if want.Requirements = sorted(want.Requirements); len(want.Requirements) > 0 {
			want.Constraints = sorted(want.Constraints)
			wants = append(wants, want)
		}
	}
	return wants, nil
}

var npmSpec = sync.OnceValue(func() *regexp.Regexp {
	const name = `(@\w[\w.~-]*/)?\w[\w.~-]*`
	return regexp.MustCompile(`^` + name + `(@npm:` + name + `)?(@[\w^~<>=*][\w^~<>=*.|+ -]*)?$`)
})

func sorted(list []string) []string { return slices.Compact(slices.Sorted(slices.Values(list))) }

// quoted shows what a caller wrote, unless that may hold a password.
func quoted(text string) string {
	if hasLogin().MatchString(text) {
		return "a URL"
	}
	return `"` + inert.Line(text, 200) + `"`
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
	return inert.Line(strings.Join(names, ", "), 200)
}

// Key is all that is known of a layer before a sandbox has started.
type Key struct {
	Want
	Image  string `json:"image"`
	Python string `json:"python,omitempty"` // the host's interpreter, if one was named
}

// ID names the layer for an identity, which tells what the image's name and the
// interpreter's path stood for in a running sandbox.
func (k Key) ID(identity string) string { return digest([]any{k, identity})[:idLength] }

const idLength = 32

func digest(value any) string {
	text, _ := json.Marshal(value) // strings always marshal
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:])
}
