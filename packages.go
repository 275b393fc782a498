package sable

import (
	"strings"

	"github.com/sable/sable/internal/host/packages"
)

// Packages are libraries that the code can import though the image lacks them.
//
// The first [Open] that wants a set of them installs it, from the index that this
// user's pip or npm is configured with, in a sandbox that reaches nothing else.
// That makes a package layer in SABLE_HOME, which later sandboxes get read-only, with no
// need of a network.
type Packages struct {
	// Pip holds requirements such as "pandas>=2", or the path of a wheel. Each may also
	// be the whole text of a requirements file that includes no other.
	Pip []string `json:"pip,omitempty"`
	// Constraints limit versions as pip's do, and install nothing.
	Constraints []string `json:"constraints,omitempty"`
	// NPM holds packages such as "lodash" and "zod@3".
	NPM []string `json:"npm,omitempty"`
	// Apt holds packages such as "jq" and "libpq-dev=15.*". They need a Spec.Image that has apt, and
	// make a cached image, as Spec.Setup does. apt reaches only the hosts of that image's sources.
	Apt []string `json:"apt,omitempty"`
	// ScriptDeps has [Run] add to Pip what a Python script declares in its inline
	// metadata (PEP 723). So whoever wrote the code chooses what is installed.
	ScriptDeps bool `json:"script_deps,omitempty"`
	// AllowHosts holds rules, as in [Network], for more hosts that the installer
	// may reach, such as one on which the index keeps its files. The code gets none of them.
	AllowHosts []string `json:"allow_hosts,omitempty"`
}

// AddScriptDeps adds to Packages what a Python script declares, if Packages.ScriptDeps allows that.
// [Run] calls it. Set Workspace and Mounts first, as for AddRequirements.
func (spec *Spec) AddScriptDeps(code Code) error {
	script := packages.Script{Source: code.Source, File: code.File, Language: string(code.Language)}
	set, err := packages.Set(spec.Packages).WithScript(script, spec.writable())
	spec.Packages = Packages(set)
	return err
}

// AddRequirements adds to Packages what pip's requirements files on the host list. Set Workspace and
// Mounts first: a link that code may have left in a writable one is not followed out of it.
func (spec *Spec) AddRequirements(files ...string) error {
	set, err := packages.Set(spec.Packages).WithFiles(files, spec.writable())
	spec.Packages = Packages(set)
	return err
}

// writable returns the host paths in which a sandbox may have left links.
func (spec *Spec) writable() []string {
	paths := []string{spec.Workspace, spec.Project}
	for _, m := range spec.Mounts {
		if m.Writable {
			paths = append(paths, m.Host)
		}
	}
	return paths
}

// wantsScriptDeps reports whether a call failed for want of what its script declares.
func (c *call) wantsScriptDeps(r *Result) bool {
	return r.Error != nil && r.Error.Name == "ModuleNotFoundError" && c.info.Kind == "script" &&
		!c.sandbox.spec.Packages.ScriptDeps && strings.Contains(c.info.Source, packages.MetadataStart)
}
