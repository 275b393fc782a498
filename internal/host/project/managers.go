package project

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
)

// store is a folder in which a version manager keeps one language's installations, each in a folder of its own.
type store struct {
	language Language
	dir      string
	inner    string // leads from a version's folder to the installation
	shims    string // the manager's folder on the PATH, if its programs only choose a version
	// chosen, if not nil, returns the versions that the manager uses outside any project.
	chosen func() []string
}

// folder returns the folder that a variable names, or its default in the home folder.
func (f *finder) folder(variable, inHome string) string {
	return filepath.Clean(cmp.Or(os.Getenv(variable), filepath.Join(f.home, inHome)))
}

func (f *finder) dataFolder(variable, name string) string {
	return filepath.Clean(cmp.Or(os.Getenv(variable), filepath.Join(f.folder("XDG_DATA_HOME", ".local/share"), name)))
}

func (f *finder) nvm() string { return f.folder("NVM_DIR", ".nvm") }

// setting returns a small file of this user's, or "".
func (f *finder) setting(name string) string {
	real, ok := f.trusted(name)
	if !ok {
		return ""
	}
	return readIn(filepath.Dir(real), filepath.Base(real))
}

// stores lists them all, whether or not they exist.
func (f *finder) stores() []store {
	var all []store
	for _, m := range []struct {
		language Language
		name     string
	}{{Python, "pyenv"}, {Node, "nodenv"}, {golang, "goenv"}} {
		root := f.folder(strings.ToUpper(m.name)+"_ROOT", "."+m.name)
		all = append(all, store{m.language, root + "/versions", "", root + "/shims", func() []string {
			named := strings.ReplaceAll(os.Getenv(strings.ToUpper(m.name)+"_VERSION"), ":", " ")
			return words(cmp.Or(named, f.setting(root+"/version"), "system"))
		}})
	}
	volta, sdkman := f.folder("VOLTA_HOME", ".volta"), f.folder("SDKMAN_DIR", ".sdkman")
	all = append(all,
		store{language: Python, dir: f.dataFolder("UV_PYTHON_INSTALL_DIR", "uv/python")},
		store{language: Python, dir: f.dataFolder("", "pdm/python")},
		store{language: Python, dir: f.dataFolder("", "hatch/pythons"), inner: "python"},
		store{language: Python, dir: f.folder("RYE_HOME", ".rye") + "/py"},
		store{language: Python, dir: "/opt/python"},
		store{language: Python, dir: "/opt/hostedtoolcache/Python", inner: "x64"},
		store{language: Node, dir: f.nvm() + "/versions/node", chosen: func() []string { return []string{f.nvmAlias("default")} }},
		store{Node, volta + "/tools/image/node", "", volta + "/bin", func() []string {
			var platform struct{ Node struct{ Runtime string } }
			_ = json.Unmarshal([]byte(f.setting(volta+"/tools/user/platform.json")), &platform) // then it has chosen none
			return words(platform.Node.Runtime)
		}},
		store{language: golang, dir: filepath.Join(f.home, "sdk")},
		store{language: java, dir: filepath.Join(f.home, ".jdks")},
	)
	for _, fnm := range []string{f.dataFolder("FNM_DIR", "fnm"), filepath.Join(f.home, ".fnm")} {
		all = append(all, store{language: Node, dir: fnm + "/node-versions", inner: "installation", chosen: func() []string {
			target, _ := os.Readlink(fnm + "/aliases/default")
			return []string{filepath.Base(filepath.Dir(target))}
		}})
	}
	for _, language := range []Language{java, maven, gradle} {
		all = append(all, store{language: language, dir: sdkman + "/candidates/" + string(language), chosen: func() []string { return []string{"current"} }})
	}
	return append(all, f.sharedStores()...)
}

// sharedStores lists those of asdf and mise, which manage every language.
func (f *finder) sharedStores() (all []store) {
	asdf, mise := f.folder("ASDF_DATA_DIR", ".asdf"), f.dataFolder("MISE_DATA_DIR", "mise")
	for _, language := range []Language{Python, Node, golang, java, maven, gradle} {
		ofAsdf := func() []string { return toolVersions(f.setting(filepath.Join(f.home, ".tool-versions")), language) }
		ofMise := func() []string {
			return append(miseVersions(f.setting(f.folder("XDG_CONFIG_HOME", ".config")+"/mise/config.toml"), language), ofAsdf()...)
		}
		inner := ""
		if language == golang {
			inner = "go"
		}
		all = append(all,
			store{language, asdf + "/installs/" + asdfName(language), inner, asdf + "/shims", ofAsdf},
			store{language, mise + "/installs/" + string(language), "", mise + "/shims", ofMise})
	}
	return all
}

// condaRoots lists the usual places of conda's base environment, which has the others in envs.
func (f *finder) condaRoots() []string {
	roots := []string{f.dataFolder("MAMBA_ROOT_PREFIX", "mamba"), prefixOf(os.Getenv("CONDA_EXE")), "/opt/conda"}
	for _, name := range []string{"miniconda3", "miniconda", "anaconda3", "miniforge3", "mambaforge", "micromamba"} {
		roots = append(roots, filepath.Join(f.home, name), "/opt/"+name)
	}
	return append(roots, filepath.Join(f.home, ".conda"), filepath.Join(f.home, ".mamba"))
}

// nvmAlias returns the version that a name such as default or lts/iron stands for, or else the name.
func (f *finder) nvmAlias(name string) string {
	for range 4 {
		if !filepath.IsLocal(name) {
			break
		}
		next := words(f.setting(filepath.Join(f.nvm(), "alias", name)))
		if len(next) == 0 {
			break
		}
		if strings.HasPrefix(name, "lts/") { // these name the latest release, which need not be installed
			next[0], _, _ = strings.Cut(next[0], ".")
		}
		name = next[0]
	}
	return name
}
