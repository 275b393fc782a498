package mounts

import (
	"bytes"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
)

// Python is an interpreter of the host's, exposed read-only at its own path.
type Python struct {
	Path   string // what to run
	Venv   bool
	Mounts []Mount           // the environment, and the installation that it is based on
	Links  map[string]string // links on the way to the interpreter that lie outside Mounts
}

// packageDirs hold nearly all of an environment's files, and only installers write there. Like /usr,
// they are trusted to hold no secret, and only their bound sockets are hidden, since a search would slow each sandbox's start.
var packageDirs = []string{"lib", "lib64", "include", "pkgs", "envs"}

// FindPython works out what an interpreter needs by reading files. It never
// runs it: a sandbox may have written it. For the same reason it exposes only
// folders that are laid out as Python environments, wherever links point.
func FindPython(name string, policy Policy) (*Python, error) {
	named, err := exec.LookPath(name)
	if err != nil {
		return nil, errdefs.Invalidf("{Python} %q is not an executable file; name an interpreter such as .venv/bin/python", name)
	}
	p := &Python{Links: map[string]string{}}
	bin, err := resolve(filepath.Dir(named))
	if err != nil {
		return nil, errdefs.Invalidf("{Python} %q: %v; check the path", name, err)
	}
	p.Path = filepath.Join(bin, filepath.Base(named))
	binary, err := p.follow(p.Path)
	if err != nil {
		return nil, errdefs.Invalidf("{Python} %q: %v; repair the link, or recreate the environment", name, err)
	}
	if !isELF(binary) {
		return nil, errdefs.Invalidf(`{Python} %q is a script (a pyenv shim?), not an interpreter; name the program behind it, as in {Python} "$(pyenv which python)"`, name)
	}

	var dirs []string
	base := filepath.Dir(filepath.Dir(binary))
	if config := readStart(filepath.Join(filepath.Dir(bin), "pyvenv.cfg")); config != nil {
		p.Venv, dirs = true, []string{filepath.Dir(bin)}
		if home, err := p.follow(VenvHome(string(config))); err == nil && base == dirs[0] {
			base = filepath.Dir(home) // the venv holds a copy of the interpreter
		}
	}
	if !IsSystem(base) {
		if stdlib, _ := filepath.Glob(filepath.Join(globEscaper.Replace(base), "lib*", "p*y*[0-9].[0-9]*", "os.py")); len(stdlib) == 0 {
			return nil, errdefs.Invalidf("{Python} %q leads to %q, which has no Python standard library; name the interpreter of a venv, conda, uv or pyenv environment", name, base)
		}
		dirs = append(dirs, base)
	}
	slices.Sort(dirs)
	for _, dir := range slices.DeleteFunc(dirs, IsSystem) {
		m, err := check(Request{Host: dir, Guest: dir}, policy)
		if err == nil {
			// The rest may hold a server's socket, or be a whole project with a venv in its top folder.
			err = m.mask(policy, packageDirs...)
		}
		if err != nil {
			return nil, err
		}
		p.Mounts = append(p.Mounts, m)
	}
	for link := range p.Links {
		if IsSystem(link) || slashpath.Within(link, "/etc") || slices.ContainsFunc(dirs, func(dir string) bool { return inside(link, dir) }) {
			delete(p.Links, link)
		}
	}
	return p, nil
}

var globEscaper = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)

// follow resolves an absolute path, noting each link that it passes.
func (p *Python) follow(abs string) (string, error) {
	maps.Copy(p.Links, linksOn(abs))
	return filepath.EvalSymlinks(abs)
}

// VenvHome returns the folder of the interpreter that a pyvenv.cfg names.
func VenvHome(config string) string {
	for line := range strings.Lines(config) {
		if key, value, ok := strings.Cut(line, "="); ok && strings.TrimSpace(key) == "home" {
			return strings.TrimSpace(value)
		}
	}
	return "/usr/bin"
}

func isELF(file string) bool { return bytes.HasPrefix(readStart(file), []byte("\x7fELF")) }
