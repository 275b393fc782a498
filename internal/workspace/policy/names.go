package policy

import (
	"io/fs"
	"strings"
)

// DefaultHide returns the globs that apply unless the user lifts them.
func DefaultHide() []string {
	return []string{
		".env", ".env.*", ".env[-_]*", "*.env", ".envs", ".dev.vars", ".dev.vars.*",
		".netrc", "_netrc", ".pypirc", ".git-credentials", ".pgpass", ".my.cnf", ".s3cfg", ".boto", ".vault-token", ".dockercfg",
		".terraformrc", "*.tfstate", "credentials.toml", "credentials.tfrc.json", "application_default_credentials.json",
		"id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk", "master.key", "*.ppk",
		".ssh", ".gnupg", ".aws", ".azure", ".kube",
		// Templates hold no secret, and the code needs them.
		"!*.example", "!*.sample", "!*.template", "!*.dist", "!*.tpl", "!*.tmpl", "!*.schema", "!*.defaults",
		"!.env[-_]example", "!.env[-_]sample", "!.env[-_]template", "!*example.env", "!*sample.env", "!*template.env",
	}
}

// heldNames are the files and folders from which the host's tools run programs without being asked.
var heldNames = set(
	// Git's hook managers.
	".husky", ".huskyrc", ".githooks", ".git-hooks", ".hooks", ".lefthook", ".lefthook-local", ".pre-commit-config.yaml", ".pre-commit-config.yml",
	"lefthook.yml", "lefthook.yaml", "lefthook.toml", "lefthook.json", ".lefthook.yml", ".lefthook.yaml", ".lefthook.toml", ".lefthook.json",
	"lefthook-local.yml", ".lefthook-local.yml", ".overcommit.yml", ".simple-git-hooks.json", ".gitconfig",
	// Shells, and what they run on entering a folder.
	".envrc", ".envrc.local", ".direnv", ".autoenv.zsh", ".mise", ".mise.toml", "mise.toml", ".mise.local.toml", "mise.local.toml", ".rvmrc",
	".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".zshenv", ".profile",
	// Editors and debuggers.
	".vscode", ".idea", ".run", ".zed", ".fleet", ".helix", ".devcontainer", ".devcontainer.json",
	".exrc", ".vimrc", ".lvimrc", ".nvimrc", ".nvim.lua", ".lazy.lua", ".dir-locals.el", ".gdbinit", ".lldbinit",
	// Coding agents.
	".mcp.json", ".claude", ".claude.json", ".codex", ".cursor", ".gemini", ".windsurf", ".continue", ".roo", ".kiro", ".amazonq", ".qwen",
	".opencode", "opencode.json", "opencode.jsonc", ".aider.conf.yml",
	// Other version control.
	".hg", ".jj", ".sl",
)

// redactedNames hold tokens among settings that the code needs. They can name programs too, so changes to them are held.
var redactedNames = set(".npmrc", ".yarnrc.yml")

// packageFolders hold installed packages, which often ship their authors' editor settings. No tool looks for those there.
var packageFolders = set("node_modules", "site-packages")

func set(names ...string) map[string]bool {
	all := make(map[string]bool, len(names))
	for _, name := range names {
		all[name] = true
	}
	return all
}

// judgeName judges an entry that is no part of a repository.
func (place *Place) judgeName(folded string, kind fs.FileMode) {
	switch {
	case packageFolders[folded] && kind.IsDir():
		place.area = inPackages
	case place.area == inPackages:
	case heldNames[folded] || strings.HasSuffix(folded, ".code-workspace"):
		place.Rule = Held
	case redactedNames[folded]:
		place.Rule = Held
		if place.redacts(folded) {
			place.Sight = Redacted
		}
	}
}

// redacts reports whether tokens are stripped, which a ! glob for the file lifts.
func (place *Place) redacts(folded string) bool {
	_, lifted := place.policy.globs.match(place.Path, folded, true)
	return place.policy.Redact && !lifted
}

// hides reports whether the globs hide an entry, or the file of which it is an editor's copy.
func (place *Place) hides(folded string, byName bool) bool {
	p := place.policy
	hidden, matched := p.globs.match(place.Path, folded, byName)
	for _, original := range originalsOf(folded) {
		if !matched {
			hidden, matched = p.globs.match(place.Path[:strings.LastIndexByte(place.Path, '/')+1]+original, original, byName)
			hidden = hidden || !matched && p.Redact && redactedNames[original]
			matched = matched || hidden
		}
	}
	if hidden && folded == ".env" { // a common name for a venv
		_, isVenv := p.host.Type(place.at + "/pyvenv.cfg")
		return !isVenv
	}
	return hidden
}

var backupSuffixes = []string{".bak", ".backup", ".old", ".orig", ".save", ".tmp", ".new", "___jb_tmp___", "___jb_old___"}

// originalsOf returns the names of the files that an editor's backup, swap or temporary file may be made from.
func originalsOf(name string) []string {
	switch last := len(name) - 1; {
	case last < 1:
		return nil
	case name[last] == '~':
		return []string{name[:last]}
	case name[0] == '#' && name[last] == '#':
		return []string{name[1:last]}
	case name[0] == '.' && last > 4 && name[last-3:last] == ".sw": // vim adds a dot in front, unless there is one
		return []string{name[:last-3], name[1 : last-3]}
	}
	for _, suffix := range backupSuffixes {
		if original, ok := strings.CutSuffix(name, suffix); ok && original != "" {
			return []string{original}
		}
	}
	return nil
}
