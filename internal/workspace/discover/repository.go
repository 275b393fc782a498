package discover

import (
	"bytes"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/policy"
	"github.com/sable/sable/internal/workspace/substitute"
)

const maxIncludes = 64

// Repository holds the files that a repository's config and hooks make git read or run. It reports whether any was new.
func Repository(root *os.Root, p *policy.Policy, gitDir string) bool {
	s := newSearch(root, p)
	s.repository(gitDir, "")
	return s.changed
}

// Programs is Repository for a config that lies outside the folder, such as the user's or a linked worktree's,
// and applies to the checkout at its top. It returns the paths that it has newly held.
func Programs(root *os.Root, p *policy.Policy, config []gitrepo.Item) []string {
	s := newSearch(root, p)
	s.programs(config, s.top)
	return s.held
}

// repository takes the host path of a checkout, if the git directory may not know it.
func (s *search) repository(gitDir, checkout string) {
	common := gitrepo.Open(s.root, gitDir).Common
	hostDir, seen := path.Join(s.top, gitDir), map[string]bool{}
	config := slices.Concat(s.config(path.Join(common, "config"), seen), s.config(path.Join(gitDir, "config.worktree"), seen))
	if checkout == "" {
		checkout = hostDir // a bare repository runs its hooks there
		if back := (policy.InRoot{Root: s.root}).Line(path.Join(gitDir, "gitdir")); back != "" {
			checkout = path.Dir(gitrepo.Locate(hostDir, back))
		} else if policy.IsDotGit(path.Base(hostDir)) {
			checkout = path.Dir(hostDir)
		}
		for _, item := range config {
			if item.Name() == "core.worktree" && common == gitDir {
				checkout = gitrepo.Locate(hostDir, item.Value)
			}
		}
	}
	s.programs(config, checkout)
	// A path that leaves the checkout would lead elsewhere if a folder above it were renamed. A mark beneath that forbids it.
	if slices.ContainsFunc(config, func(item gitrepo.Item) bool {
		return strings.Contains(item.Value, "../") && (item.Includes() || item.Name() == "core.hookspath" || isCommand(item))
	}) {
		s.changed = s.hold(path.Join(gitDir, "config")) || s.changed
		if rel, inside := s.within(checkout); inside && rel != path.Dir(gitDir) && checkout != hostDir { // its .git is a file
			s.changed = s.hold(path.Join(rel, ".git")) || s.changed
		}
	}
	s.links(path.Join(common, "hooks"))
}

// config returns the variables of a config file and of those in the folder that it includes, which it marks.
func (s *search) config(rel string, seen map[string]bool) (all []gitrepo.Item) {
	file := path.Join(s.top, rel)
	if kind, _ := (policy.InRoot{Root: s.root}).Type(rel); kind == fs.ModeSymlink {
		rel, _ = s.mark(file, s.policy.Judge(rel, kind).Sight != policy.Shown)
	}
	text, _ := gitrepo.ReadFile(s.root, rel, gitrepo.MaxConfig) // git passes over a missing file too
	for item := range gitrepo.ParseConfig(text) {
		if item.Kind != gitrepo.Variable {
			continue
		}
		if all = append(all, item); item.Includes() {
			for _, included := range s.candidates(path.Dir(file), item.Value) {
				if target, ok := s.mark(included, false); ok && !seen[target] && len(seen) < maxIncludes {
					seen[target] = true
					all = append(all, s.included(target, seen)...)
				}
			}
		}
	}
	return all
}

// included is config for a file that has no name by which its tokens would be stripped. If it has any, it is hidden.
func (s *search) included(rel string, seen map[string]bool) []gitrepo.Item {
	text, _ := gitrepo.ReadFile(s.root, rel, gitrepo.MaxConfig) // it may be made later
	if s.policy.Redact && s.policy.Judge(rel, 0).Sight == policy.Shown && !bytes.Equal(substitute.GitConfig(text), text) {
		s.mark(path.Join(s.top, rel), true)
	}
	return s.config(rel, seen)
}

// candidates returns the host paths that a path in a config may mean. The home folder is not known here, so ~ may be any folder above.
func (s *search) candidates(dir, p string) (all []string) {
	if !strings.HasPrefix(p, "~") {
		return []string{from(dir, p)}
	}
	_, rest, _ := strings.Cut(p, "/")
	for home := path.Dir(s.top); home != path.Dir(home); home = path.Dir(home) {
		all = append(all, from(home, rest))
	}
	return all
}

// commandKeys are the keys, of whatever section, whose values git runs.
var commandKeys = []string{
	"fsmonitor", "clean", "smudge", "process", "textconv", "command", "cmd", "driver", "external", "difffilter", "editor", "pager",
	"sshcommand", "askpass", "gitproxy", "helper", "program", "defaultkeycommand", "alternaterefscommand", "uploadpack", "receivepack",
}

// hookNames are those that git runs in a checkout.
var hookNames = []string{
	"applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "prepare-commit-msg", "commit-msg", "post-commit",
	"pre-rebase", "post-checkout", "post-merge", "pre-push", "reference-transaction", "pre-auto-gc", "post-rewrite", "sendemail-validate", "post-index-change",
}

// programs holds the hooks and scripts that a config names.
func (s *search) programs(config []gitrepo.Item, checkout string) {
	for _, item := range config {
		switch {
		case item.Value == "":
		case item.Name() == "core.hookspath":
			for _, dir := range s.candidates(checkout, item.Value) {
				s.hooks(dir, checkout)
			}
		case isCommand(item):
			s.scripts(item.Value, checkout)
		}
	}
}

func isCommand(item gitrepo.Item) bool {
	if item.Section == "alias" {
		return strings.HasPrefix(item.Value, "!")
	}
	return item.Section == "pager" || slices.Contains(commandKeys, item.Key) || item.Key == "path" && strings.HasSuffix(item.Section, "tool")
}

func (s *search) hooks(dir, checkout string) {
	if dir = strings.TrimRight(dir, "/"); path.Clean(dir) == checkout || path.Clean(dir) == s.top { // not the whole project
		for _, name := range hookNames {
			s.mark(dir+"/"+name, false)
		}
	} else if target, ok := s.mark(dir, false); ok {
		s.links(target)
	}
}

// scripts holds the files in the folder that a command line names.
func (s *search) scripts(command, checkout string) {
	words := strings.FieldsFunc(command, func(r rune) bool { return strings.ContainsRune(" \t\n!\"'`;&|<>(){}=", r) })
	for i, quoted := range strings.FieldsFunc(" "+command, func(r rune) bool { return r == '"' || r == '\'' }) {
		if i%2 == 1 { // a path with spaces
			words = append(words, quoted)
		}
	}
	for i, word := range append(words, command) {
		paths := s.candidates(checkout, word)
		if start, rest, ok := strings.Cut(word, "/"); ok && (start == "" || start[0] == '$') { // as in $(git rev-parse --show-toplevel)/script
			paths = append(paths, from(checkout, rest))
		}
		for j, hostPath := range paths {
			ends, _, inside := s.resolve(hostPath)
			if !inside {
				continue
			}
			kind, exists := policy.InRoot{Root: s.root}.Type(ends[len(ends)-1])
			isProgram := i == 0 && j == 0 && strings.Contains(word, "/") || strings.HasPrefix(word, "./") && i < len(words)
			if exists && kind.IsRegular() || !exists && isProgram {
				s.mark(hostPath, false)
			}
		}
	}
}

// links holds what the links in a folder of hooks lead to.
func (s *search) links(dir string) {
	if kind, _ := (policy.InRoot{Root: s.root}).Type(dir); kind == fs.ModeSymlink {
		dir, _ = s.mark(path.Join(s.top, dir), false)
	}
	_ = gitrepo.List(s.root, dir, func(entry fs.DirEntry) error { // there may be no such folder
		if entry.Type() == fs.ModeSymlink {
			s.mark(path.Join(s.top, dir, entry.Name()), false)
		}
		return nil
	})
}
