package mounts

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/workspace/discover"
	"github.com/sable/sable/internal/workspace/gitrepo"
	"github.com/sable/sable/internal/workspace/policy"
)

// repository is where a checkout's git directory is. The paths hold no links.
type repository struct {
	dir, common string
	// named is the path of common as the checkout's .git file spells it, or "" if .git is a folder.
	named string
}

func firstLine(name string) string {
	line, _, _ := strings.Cut(string(readStart(name)), "\n")
	return strings.TrimSpace(line)
}

// repositoryOf returns the repository of a folder that is the top of a checkout. Code may have written a .git file, so
// one counts only if the repository names this very checkout too.
func repositoryOf(checkout string) (repo repository, ok bool) {
	dotGit := filepath.Join(checkout, ".git")
	info, err := os.Lstat(dotGit)
	if err != nil || !info.Mode().IsRegular() {
		return repository{dir: dotGit, common: dotGit}, err == nil && info.IsDir()
	}
	pointer := gitrepo.Pointer(firstLine(dotGit))
	repo.named = gitrepo.Locate(checkout, pointer)
	if repo.dir, err = resolve(repo.named); err != nil || pointer == "" {
		return repo, false
	}
	var back string
	if common := firstLine(filepath.Join(repo.dir, "commondir")); common == "" { // a submodule
		repo.common = repo.dir
		for _, item := range readGitConfig(filepath.Join(repo.dir, "config"), nil) {
			if item.Name() == "core.worktree" {
				back = gitrepo.Locate(repo.dir, item.Value)
			}
		}
	} else if worktrees := filepath.Dir(repo.dir); filepath.Base(worktrees) == "worktrees" {
		repo.common, repo.named = filepath.Dir(worktrees), path.Dir(path.Dir(repo.named))
		if gitrepo.Locate(repo.dir, common) == filepath.ToSlash(repo.common) {
			back, _ = strings.CutSuffix(gitrepo.Locate(repo.dir, firstLine(filepath.Join(repo.dir, "gitdir"))), "/.git")
		}
	}
	for link := range linksOn(back) {
		if inside(link, checkout) {
			return repo, false
		}
	}
	resolved, _ := resolve(back) // it is then no checkout's
	objects, err := os.Lstat(filepath.Join(repo.common, "objects"))
	return repo, back != "" && resolved == checkout && err == nil && objects.IsDir() && firstLine(filepath.Join(repo.common, "HEAD")) != ""
}

// withGit adds the git directory of a workspace that is a linked worktree or a submodule, and holds
// the files that git runs by a config from outside the workspace. The mounts have their Rules.
func withGit(planned []Mount, all Policy) []Mount {
	i := slices.IndexFunc(planned, func(m Mount) bool { return m.Guest == protocol.Workspace && m.Dir })
	if i < 0 {
		return planned
	}
	workspace := &planned[i]
	repo, ok := repositoryOf(workspace.Host)
	if !ok {
		return planned
	}
	outside := !inside(repo.common, workspace.Host)
	if workspace.Writable {
		config := userGitConfig(repo, nil)
		if outside {
			config = append(config, repo.config()...)
		}
		workspace.holdPrograms(config)
	}
	shown := slices.ContainsFunc(planned, func(m Mount) bool { return slashpath.Within(repo.named, m.Guest) })
	if !outside || shown || inside(workspace.Host, repo.common) {
		return planned
	}
	m, err := check(Request{Host: repo.common, Guest: repo.named, Writable: workspace.Writable}, all)
	if err != nil { // git then says that it finds no repository
		return planned
	}
	m.Writable = m.Writable && !slices.ContainsFunc(resolveAll(all.Protect), func(p string) bool { return inside(m.Host, p) })
	m.Rules = m.rules(all)
	m.Rules.Worktree = protocol.Text(workspace.Host)
	return append(planned, m)
}

func (m *Mount) holdPrograms(config []gitrepo.Item) {
	if len(config) == 0 {
		return
	}
	if root, err := os.OpenRoot(m.Host); err == nil { // or else the folder cannot be served either
		defer root.Close()
		m.Rules.Held = protocol.Texts(discover.Programs(root, policy.New(m.Rules, policy.InRoot{Root: root}), config))
	}
}
