package sable

import "slices"

// Policy is what a sandbox was really given. Its JSON form is the audit log's.
type Policy struct {
	Isolation Isolation `json:"isolation"`
	Limits    Limits    `json:"limits"`
	Python    string    `json:"python,omitempty"`
	Preload   []string  `json:"preload,omitempty"` // modules that were imported before it had an owner
	Mounts    []Mount   `json:"mounts"`            // the workspace among them
	Hide      []string  `json:"hide"`
	EnvNames  []string  `json:"env_names"`
	Network   Network   `json:"network"`
	Strict    bool      `json:"strict"`
	Review    string    `json:"review,omitempty"` // "overlay" or "copy", if the workspace is under review

	WritableRoot bool   `json:"writable_root,omitempty"`
	User         string `json:"user,omitempty"`    // with a writable root
	WorkDir      string `json:"workdir,omitempty"` // the image's WORKDIR, if calls start there

	WorkspaceAlias string         `json:"workspace_alias,omitempty"` // the workspace's second path in the sandbox
	Toolchains     []string       `json:"toolchains,omitempty"`      // the host's installations and programs that are shown read-only
	Project        *ProjectPolicy `json:"project,omitempty"`

	Packages Packages `json:"packages,omitzero"` // only Pip, without hashes, and NPM
	Layers   []string `json:"layers,omitempty"`  // the IDs of those that hold them
}

// Policy returns what the sandbox was really given.
func (s *Sandbox) Policy() *Policy {
	p := &Policy{
		Isolation: s.Isolation(), Limits: s.spec.Limits, Mounts: []Mount{}, Preload: slices.Clone(s.preload),
		Hide: []string{}, EnvNames: names(s.spec.Env), Network: s.egress.policy(), Strict: s.spec.Strict,
	}
	for _, m := range s.plannedMounts() {
		p.Mounts = append(p.Mounts, Mount(m.Request))
	}
	if len(p.Mounts) > 0 || s.plan.Python != nil { // the default list is long, and is in every sandbox's record
		p.Hide = append(p.Hide, s.spec.Hide...)
	}
	if s.spec.WritableRoot {
		p.WritableRoot, p.User, p.WorkDir = true, s.User(), s.imageWorkDir()
	}
	p.Review = s.draft.Kind()
	s.packageLayers.describe(p)
	s.describeProject(p)
	if s.plan.Python != nil {
		p.Python = s.plan.Python.Path
	}
	return p
}
