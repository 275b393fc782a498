package main

import (
	"errors"
	"slices"

	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config"
)

// packageFlags hold what Spec.Packages does not.
type packageFlags struct{ requirements []string }

func (f *packageFlags) register(flags *pflag.FlagSet, p *sable.Packages) {
	flags.StringArrayVar(&p.Pip, "pip", nil, "give the code this Python `package`, such as pandas or 'numpy>=2'; it is installed once, and cached")
	flags.StringArrayVar(&f.requirements, "requirements", nil, "give the code the Python packages that this `file` lists")
	flags.StringArrayVar(&p.NPM, "npm", nil, "give the code this npm `package`, such as lodash or zod@3")
	flags.BoolVar(&p.ScriptDeps, "script-deps", false, "also install what a script's inline metadata (PEP 723) asks for; for run and batch")
	flags.StringArrayVar(&p.AllowHosts, "package-host", nil, "let the installer, and not the code, reach `HOST[:PORT]` as well as the package index")
}

// inherit adds the template's packages to those of the flags, and reads all the requirements files.
func (f *packageFlags) inherit(spec *sable.Spec, t *config.Template, flags *pflag.FlagSet) error {
	if !flags.Changed("script-deps") {
		spec.Packages.ScriptDeps = t.Spec.Packages.ScriptDeps
	}
	return config.AddPackages(spec, t.Spec.Packages, slices.Concat(t.Requirements, f.requirements))
}

// refuseScriptDeps is for a command whose sandbox is made before any script is known.
func refuseScriptDeps(flags *pflag.FlagSet) error {
	if given, _ := flags.GetBool("script-deps"); given {
		return errors.New("--script-deps needs the script before the sandbox is made, as run and batch have it; name the packages with --pip")
	}
	return nil
}
