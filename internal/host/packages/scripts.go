package packages

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// npm 12 skips install scripts unless it is told to run them, and Sable did not always
// tell it. So an npm layer with no scriptsFile beside its record may be incomplete.

// MayLackScripts reports whether the package layer has no such file, and has a package with an install script.
func (l *LayerRef) MayLackScripts() bool {
	if _, err := os.Lstat(filepath.Join(l.dir, scriptsFile)); err == nil || l.kind != NPM {
		return false
	}
	root, err := os.OpenRoot(filepath.Join(l.dir, filesFolder))
	if err != nil {
		return true
	}
	defer root.Close()
	for _, p := range lockedPackages(root) {
		if p.HasInstallScript {
			return true
		}
	}
	l.MarkScriptsRun()
	return false
}

// MarkScriptsRun notes that the package layer is known to be complete.
func (l *LayerRef) MarkScriptsRun() {
	_ = os.WriteFile(filepath.Join(l.dir, scriptsFile), nil, 0o600) // at worst it is checked again
}

// RunsScriptsUnasked reports whether manifest is the package.json of an npm that is older than 12.
func RunsScriptsUnasked(manifest []byte) bool {
	var npm struct{ Name, Version string }
	if json.Unmarshal(manifest, &npm) != nil || npm.Name != "npm" {
		return false
	}
	major, _, _ := strings.Cut(npm.Version, ".")
	number, err := strconv.Atoi(major)
	return err == nil && number < 12
}
