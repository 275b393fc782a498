package sable

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/gitrepo"
)

// gitEditor leaves a message as it is, unless the code names an editor or has a terminal.
const gitEditor = `${VISUAL:-${EDITOR:-$(test -t 0 && echo vi || echo true)}}`

// gitDefaults stands in for the system's config. It comes first, so any other setting wins.
// The code sees other owners than the host's git noted, and would read every file again. Repacking would only double the host's objects.
const gitDefaults = `[user]
	name = Sable
	email = sable@localhost
[safe]
	directory = *
[core]
	checkStat = minimal
	editor = "` + gitEditor + `"
[gc]
	auto = 0
[maintenance]
	auto = false
`

// hostFolders returns the mounts that are the user's folders.
func (s *Sandbox) hostFolders() []mounts.Mount {
	return slices.DeleteFunc(slices.Clone(s.plan.Mounts), func(m mounts.Mount) bool { return !m.Dir || m.Sealed || m.Own })
}

// gitFiles returns what the guest is to put in protocol.GitFolder.
func (s *Sandbox) gitFiles() map[string][]byte {
	files, config := map[string][]byte{}, []byte(gitDefaults)
	if s.isolation.Level != LevelProcess { // there it is the host's file, and git stops if it may not read it
		config = append(config, "[include]\n\tpath = /etc/gitconfig\n"...)
	}
	folders := s.hostFolders()
	if s.spec.isPersonal() && len(folders) > 0 {
		user := mounts.UserGit(s.plan.Mounts)
		set := func(section, key, value string) {
			if value != "" {
				config = fmt.Appendf(config, "[%s]\n\t%s = %s\n", section, key, gitrepo.Quote(value))
			}
		}
		set("user", "name", user.Name)
		set("user", "email", user.Email)
		if len(user.Excludes) > 0 {
			files["ignore"] = user.Excludes
			set("core", "excludesFile", s.gitFolder()+"/ignore")
		}
	}
	files["config"] = config
	return files
}

func (s *Sandbox) gitFolder() string { return s.info.BackendConfig.Runtime + "/" + protocol.GitFolder }

// includeGitDefaults is the text of a config that has them.
func (s *Sandbox) includeGitDefaults() string {
	return "[include]\n\tpath = " + gitrepo.Quote(s.gitFolder()+"/config") + "\n"
}

// ownGitConfig includes git's defaults, and is a file that root can add to with `git config --system`.
const ownGitConfig = protocol.Run + "/gitconfig"

func (s *Sandbox) hasOwnGitConfig() bool {
	m, _ := s.mountOf(ownGitConfig)
	return s.spec.WritableRoot && s.plan.Step == nil && m == nil
}

// setGitEnv points git at its defaults, and overrides what a repository asks for that only the host has: keys, an editor, a pager.
func (s *Sandbox) setGitEnv() {
	setDefault := func(name, value string) {
		if _, ok := s.env[name]; !ok && value != "" {
			s.env[name] = value
		}
	}
	if s.hasOwnGitConfig() {
		setDefault("GIT_CONFIG_SYSTEM", ownGitConfig)
	}
	setDefault("GIT_CONFIG_SYSTEM", s.gitFolder()+"/config")
	var overrides []string
	for _, item := range mounts.RepositoryConfig(s.hostFolders()) {
		switch name := item.Name(); {
		case name == "commit.gpgsign", name == "tag.gpgsign", name == "tag.forcesignannotated", item.Section == "pager":
			overrides = append(overrides, "'"+name+"=false'")
		case name == "core.editor", name == "sequence.editor":
			overrides = append(overrides, "'"+name+"="+gitEditor+"'")
		case name == "core.pager":
			overrides = append(overrides, "'core.pager=cat'")
		}
	}
	slices.Sort(overrides)
	overrides = slices.Compact(overrides)
	setDefault("GIT_CONFIG_PARAMETERS", strings.Join(overrides[:min(len(overrides), 64)], " "))
}
