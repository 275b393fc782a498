package project

import (
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
)

// DefaultVenv is where most tools make a project's venv.
const DefaultVenv = ".venv"

// These bound the work that a project's files can cause.
const (
	maxListed = 256 // entries of the top folder
	maxNested = 64  // places in its subfolders
	maxVenvs  = 8
)

// findVenvs shows the interpreters that the project's venvs are based on. The first of its own that works is to be active.
func (f *finder) findVenvs() {
	root, err := os.OpenRoot(f.Workspace.Host)
	if err != nil {
		return
	}
	defer root.Close()
	has := func(rel string) bool {
		_, err := root.Lstat(rel)
		return err == nil
	}
	own, nested := f.venvPlaces(root)
	found := 0
	for _, rel := range slices.Concat(own, nested) {
		isConda := slices.Contains(own, rel) && has(rel+"/conda-meta")
		if !isConda && !has(rel+"/"+venvConfig) {
			continue
		}
		works := isConda || f.showBase(f.Workspace.Host, rel)
		if works && f.Venv == "" && slices.Contains(own, rel) {
			f.Venv, f.Conda = rel, isConda
		} else if !works && !f.SystemOnly {
			f.note("the venv %.80q will not work, since its Python is missing or lies outside the folders of the system and of version managers", rel)
		}
		found++
		if found == maxVenvs {
			return
		}
	}
}

// venvPlaces returns where the project's own environment may be, the likeliest first, and where those of its parts may be.
func (f *finder) venvPlaces(root *os.Root) (own, nested []string) {
	add := func(rel string) {
		if !slices.Contains(own, rel) {
			own = append(own, rel)
		}
	}
	for _, variable := range []string{"VIRTUAL_ENV", "CONDA_PREFIX"} {
		if active := os.Getenv(variable); active != "" {
			real, _ := filepath.EvalSymlinks(active)
			if rel, ok := strings.CutPrefix(real, f.Workspace.Host+"/"); ok {
				add(rel)
			}
		}
	}
	for _, rel := range []string{DefaultVenv, "venv", "env", ".env", ".conda", ".pixi/envs/default"} {
		add(rel)
	}
	top, err := root.Open(".")
	if err != nil {
		return own, nil
	}
	defer top.Close()
	names, _ := top.Readdirnames(maxListed) // what is missed is not looked at
	slices.Sort(names)
	for _, name := range names {
		if lower := strings.ToLower(name); strings.Contains(lower, "env") || strings.Contains(lower, "conda") {
			add(name)
		} else if !strings.Contains(name, ".") {
			nested = append(nested, name+"/"+DefaultVenv, name+"/venv")
		}
	}
	return own, nested[:min(len(nested), maxNested)]
}

// showBase shows the installation that the venv at rel in dir is based on, and reports whether its interpreter will be there.
func (f *finder) showBase(dir, rel string) bool {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return false
	}
	defer root.Close()
	var recorded []string
	if home := mounts.VenvHome(readIn(dir, path.Join(rel, venvConfig))); path.IsAbs(home) {
		recorded = append(recorded, path.Join(home, "python3"))
	}
	program := "python"
	for range 4 { // python leads to python3, and so on. With no link, the venv has a copy.
		target, err := root.Readlink(path.Join(rel, "bin", program))
		if err != nil {
			break
		}
		if path.IsAbs(target) {
			recorded = slices.Insert(recorded, 0, path.Clean(target))
			break
		}
		program = target
	}
	works := false
	for i, interpreter := range recorded {
		if shown := f.showInterpreter(interpreter); i == 0 {
			works = shown
		}
	}
	return works
}

// showInterpreter takes a path that code may have chosen. So it shows only a Python in a folder that is known to hold them.
func (f *finder) showInterpreter(named string) bool {
	// Installers leave links to their interpreters in these folders.
	inLinkFolder := mounts.IsSystem(named) || filepath.Dir(named) == filepath.Join(f.home, ".local/bin")
	if !f.isPythonPlace(prefixOf(named)) && !inLinkFolder && !f.shows(named) || !strings.HasPrefix(filepath.Base(named), "p") {
		return false
	}
	real, ok := f.trusted(named)
	if !ok {
		return false
	}
	realPrefix, _ := filepath.EvalSymlinks(prefixOf(named))
	if !f.shows(real) {
		prefix := prefixOf(real)
		if l := f.layoutOf(prefix); l == nil || l.language != Python || exists(filepath.Join(prefix, venvConfig)) {
			return false
		}
		// The system's links, and a version manager's own, may lead anywhere.
		isVouchedFor := mounts.IsSystem(named) || realPrefix == prefix && f.isPythonPlace(prefixOf(named)) || f.isPythonPlace(prefix)
		if !isVouchedFor || f.install(prefix) == nil {
			return false
		}
	}
	f.Installed.Follow(named, real)
	if realPrefix == prefixOf(real) {
		f.Installed.Follow(prefixOf(named), realPrefix)
	}
	return true
}

// shows reports whether a path lies in the host image, or in something that is shown.
func (f *finder) shows(name string) bool {
	return mounts.IsSystem(name) || slices.ContainsFunc(f.Shown, func(dir string) bool { return slashpath.Within(name, dir) })
}

// isPythonPlace reports whether a version manager, the system or this user's PATH has a Python at that path.
func (f *finder) isPythonPlace(prefix string) bool {
	is := func(name, known string) bool {
		if name == known || !filepath.IsAbs(known) {
			return name == known
		}
		real, _ := filepath.EvalSymlinks(known)
		return name == real
	}
	parent := filepath.Dir(prefix)
	if parent == "/opt" && strings.HasPrefix(strings.ToLower(filepath.Base(prefix)), "python") {
		return true
	}
	if slices.ContainsFunc(f.stores(), func(s store) bool {
		version, ok := strings.CutSuffix(prefix, strings.TrimSuffix("/"+s.inner, "/"))
		return ok && s.language == Python && is(filepath.Dir(version), s.dir)
	}) {
		return true
	}
	return slices.ContainsFunc(f.condaRoots(), func(root string) bool { return is(prefix, root) }) ||
		slices.ContainsFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return is(prefix+"/bin", filepath.Clean(dir)) }) ||
		filepath.Base(parent) == "envs" && f.isPythonPlace(filepath.Dir(parent)) && !slices.Contains(strings.Split(filepath.Dir(parent), "/"), "envs")
}
