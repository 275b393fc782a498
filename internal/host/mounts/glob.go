package mounts

import (
	"path"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/sable/sable/internal/base/errdefs"
)

// CheckGlobs refuses a malformed pattern given for the named option.
func CheckGlobs(option errdefs.Text, globs []string) error {
	for _, glob := range globs {
		if strings.TrimPrefix(glob, "!") == "" || !doublestar.ValidatePattern(glob) {
			return errdefs.Invalidf("%s %q is not a glob; use a pattern such as '*.png' or 'out/**'", option, glob)
		}
	}
	return nil
}

// Match reports whether a checked glob matches a file, given its path in the
// sandbox and relative to its mount. A glob with no slash matches a name at any
// depth, an absolute one matches the former path, and any other the latter.
func Match(glob, abs, rel string) bool {
	glob = strings.TrimSuffix(glob, "/")
	switch {
	case !strings.Contains(glob, "/"):
		return doublestar.MatchUnvalidated(glob, path.Base(abs))
	case path.IsAbs(glob):
		return doublestar.MatchUnvalidated(glob, abs)
	}
	return doublestar.MatchUnvalidated(strings.TrimPrefix(glob, "./"), rel)
}
