package mounts

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/gitrepo"
)

const (
	maxGitIncludes = 64
	maxGitExcludes = 64 << 10
)

// GitSettings is what git in a sandbox needs to know of the host's.
type GitSettings struct {
	Name, Email string // from the user's global config
	Excludes    []byte // the user's global patterns of ignored files
}

// UserGit reads the user's global settings, as they apply in the workspace. It passes over files that the code could write.
func UserGit(planned []Mount) (settings GitSettings) {
	var repo repository
	var writable []string
	for _, m := range planned {
		if m.Writable {
			writable = append(writable, m.Host)
		}
		if m.Guest == protocol.Workspace {
			repo, _ = repositoryOf(m.Host) // with none, no condition holds
		}
	}
	excludes := userGitFile("ignore")
	for _, item := range userGitConfig(repo, writable) {
		switch {
		case item.Subsection != "":
		case item.Name() == "user.name":
			settings.Name = item.Value
		case item.Name() == "user.email":
			settings.Email = item.Value
		case item.Name() == "core.excludesfile":
			excludes = expandHome(item.Value)
		}
	}
	settings.Excludes = readUserFile(excludes, writable, maxGitExcludes)
	return settings
}

// RepositoryConfig returns the variables of the repositories at the top of the mounts.
func RepositoryConfig(planned []Mount) (all []gitrepo.Item) {
	for _, m := range planned {
		if repo, ok := repositoryOf(m.Host); ok {
			all = append(all, repo.config()...)
		}
	}
	return all
}

func (repo repository) config() []gitrepo.Item {
	always := func(string, string) bool { return true }
	return slices.Concat(readGitConfig(filepath.Join(repo.common, "config"), &includes{holds: always}),
		readGitConfig(filepath.Join(repo.dir, "config.worktree"), &includes{holds: always}))
}

func userGitFile(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), expandHome("~/.config")), "git", name)
}

func expandHome(p string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(p, "~/") {
		return filepath.ToSlash(home) + p[1:]
	}
	return p
}

func userGitConfig(repo repository, untrusted []string) (all []gitrepo.Item) {
	files := []string{userGitFile("config"), expandHome("~/.gitconfig")}
	if only, ok := os.LookupEnv("GIT_CONFIG_GLOBAL"); ok {
		files = []string{only}
	}
	for _, file := range files {
		all = append(all, readGitConfig(file, &includes{holds: repo.meets, untrusted: untrusted})...)
	}
	return all
}

// includes says which files a config may include.
type includes struct {
	holds     func(condition, file string) bool
	untrusted []string
	count     int
}

// readGitConfig returns the variables of a file. With a nil from it follows no include.
func readGitConfig(file string, from *includes) (all []gitrepo.Item) {
	var untrusted []string
	if from != nil {
		untrusted = from.untrusted
	}
	for item := range gitrepo.ParseConfig(readUserFile(file, untrusted, gitrepo.MaxConfig)) {
		switch {
		case item.Kind != gitrepo.Variable:
		case !item.Includes():
			all = append(all, item)
		case from != nil && from.count < maxGitIncludes && (item.Section == "include" || from.holds(item.Subsection, file)):
			from.count++
			all = append(all, readGitConfig(gitrepo.Locate(filepath.Dir(file), expandHome(item.Value)), from)...)
		}
	}
	return all
}

// readUserFile returns nil unless name is a regular file whose content code in the untrusted folders cannot have chosen.
func readUserFile(name string, untrusted []string, limit int64) []byte {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || !filepath.IsAbs(name) || WritableOnPath(name, untrusted) != "" {
		return nil
	}
	data, _ := ReadWithin(name, "", limit) // git does without it too
	return data
}

// meets reports whether the condition of an includeIf in a file holds for the repository. One about the branch never does.
func (repo repository) meets(condition, file string) bool {
	if repo.dir == "" {
		return false
	}
	if pattern, ok := strings.CutPrefix(condition, "hasconfig:remote.*.url:"); ok {
		return slices.ContainsFunc(repo.config(), func(item gitrepo.Item) bool {
			return item.Name() == "remote.url" && doublestar.MatchUnvalidated(pattern, item.Value)
		})
	}
	kind, pattern, _ := strings.Cut(condition, ":")
	if pattern = expandHome(pattern); strings.HasPrefix(pattern, "./") {
		pattern = filepath.ToSlash(filepath.Dir(file)) + pattern[1:]
	} else if !filepath.IsAbs(pattern) {
		pattern = "**/" + pattern
	}
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	if base, rest := doublestar.SplitPattern(pattern); filepath.IsAbs(base) { // the repository's path holds no links
		for _, resolved := range resolveAll([]string{base}) {
			pattern = strings.TrimSuffix(filepath.ToSlash(resolved), "/") + "/" + rest
		}
	}
	dir := filepath.ToSlash(repo.dir)
	if kind == "gitdir/i" {
		kind, pattern, dir = "gitdir", strings.ToLower(pattern), strings.ToLower(dir)
	}
	return kind == "gitdir" && doublestar.MatchUnvalidated(pattern, dir)
}
