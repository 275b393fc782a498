package review

import (
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

// choice is the changes that some paths name. No paths name them all.
type choice struct {
	changes []*Change // with the new folders that they need
	paths   []string
	git     map[string]bool // those of them that git would trust
}

// choose takes paths from the folder, as a listing quotes them, or whole, as the host or the sandbox knows them.
func (j *judge) choose(paths []string) (choice, error) {
	s, chosen := j.set, choice{git: map[string]bool{}}
	for _, given := range paths {
		spellings := []string{filepath.ToSlash(given)}
		if plain, err := strconv.Unquote(given); err == nil && given[0] == '"' {
			spellings = append(spellings, plain)
		}
		for _, root := range []string{filepath.ToSlash(string(s.Workspace)), protocol.Workspace} {
			if whole := spellings[0]; slashpath.Within(whole, root) {
				spellings = append(spellings, "./"+whole[len(root):])
			}
		}
		for _, f := range s.Folders {
			if whole, root := spellings[0], filepath.ToSlash(string(f.Host)); slashpath.Within(whole, root) {
				spellings = append(spellings, string(f.Path("./"+whole[len(root):])))
			}
		}
		i := slices.IndexFunc(spellings, func(rel string) bool {
			return rel != "" && slices.ContainsFunc(s.Changes, func(c *Change) bool { return holds(path.Clean(rel), c) })
		})
		if i < 0 {
			return chosen, errdefs.Invalidf("no pending change is at or beneath %q; `sable changes ls %s` lists them, by their paths in the workspace", given, s.ID())
		}
		rel := path.Clean(spellings[i])
		chosen.paths, chosen.git[rel] = append(chosen.paths, rel), j.namesGit(Name(rel))
	}
	for _, c := range s.Changes {
		if len(paths) == 0 || slices.ContainsFunc(chosen.paths, func(rel string) bool {
			return holds(rel, c) || c.New.isDir() && !c.Old.isDir() && slashpath.Within(rel, string(c.Path))
		}) {
			chosen.changes = append(chosen.changes, c)
		}
	}
	return chosen, nil
}

func holds(rel string, c *Change) bool { return rel == "." || slashpath.Within(string(c.Path), rel) }

// names reports whether c was asked for in particular. Naming a folder does not name a .git in it, nor what is protected.
func (ch *choice) names(c *Change) bool {
	return slices.ContainsFunc(ch.paths, func(rel string) bool {
		if c.Flag == FlagProtected {
			return rel == string(c.Path)
		}
		if c.Flag != FlagGit {
			return holds(rel, c)
		}
		return ch.git[rel] && (holds(rel, c) || slashpath.Within(rel, string(c.Path)))
	})
}

// keep leaves only the changes that are among those given. It adds the rest of git's own if it has any, since they fit only together.
func (ch *choice) keep(changes []*Change) {
	chosen, withGit := make(map[*Change]bool, len(ch.changes)), false
	for _, c := range ch.changes {
		chosen[c], withGit = true, withGit || c.gitPart() != notGit
	}
	ch.changes = slices.DeleteFunc(slices.Clone(changes), func(c *Change) bool { return !chosen[c] && (!withGit || c.gitPart() == notGit) })
}
