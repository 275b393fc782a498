package dockerfile

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"

	"github.com/sable/sable/internal/host/build"
)

// ignoring is a context without what its .dockerignore lists.
type ignoring struct {
	build.Files
	patterns *patternmatcher.PatternMatcher
	keeps    map[string]bool // whether an ignored folder holds an exception
}

func newIgnoring(files build.Files, patterns []string) (build.Files, error) {
	matcher, err := patternmatcher.New(patterns)
	return &ignoring{files, matcher, map[string]bool{}}, err
}

func (i *ignoring) Stat(name string) (*build.Entry, error) {
	if name == "/" {
		return i.Files.Stat(name)
	}
	ignored, err := i.patterns.MatchesOrParentMatches(name[1:])
	if err != nil {
		return nil, err
	} else if !ignored {
		return i.Files.Stat(name)
	}
	if !i.mayKeepSomeOf(name[1:]) {
		return nil, fs.ErrNotExist
	}
	e, err := i.Files.Stat(name)
	if err != nil || !e.IsDir() || !i.keepsSomeOf(name) {
		return nil, fs.ErrNotExist
	}
	return e, nil
}

// mayKeepSomeOf goes by the exceptions alone, and spares the walk of most ignored folders.
func (i *ignoring) mayKeepSomeOf(dir string) bool {
	return slices.ContainsFunc(i.patterns.Patterns(), func(p *patternmatcher.Pattern) bool {
		fixed := p.String()
		if at := strings.IndexAny(fixed, `*?[\`); at >= 0 {
			fixed = fixed[:at]
			if strings.HasPrefix(dir, fixed) {
				return p.Exclusion()
			}
		}
		return p.Exclusion() && strings.HasPrefix(fixed, dir+"/")
	})
}

func (i *ignoring) keepsSomeOf(dir string) bool {
	keeps, known := i.keeps[dir]
	if !known {
		names, _ := i.List(dir) // an ignored folder need not be readable
		keeps = slices.ContainsFunc(names, func(name string) bool {
			_, err := i.Stat(path.Join(dir, name))
			return err == nil
		})
		i.keeps[dir] = keeps
	}
	return keeps
}
