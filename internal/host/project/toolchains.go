package project

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/host/mounts"
)

// managed lists the languages that version managers have, with the program that each needs on the PATH, and the variable that may name its installation.
var managed = []struct {
	language          Language
	program, variable string
}{
	{Python, "python3", ""}, {Node, "node", ""}, {golang, "go", "GOROOT"},
	{java, "java", "JAVA_HOME"}, {maven, "mvn", "MAVEN_HOME"}, {gradle, "gradle", "GRADLE_HOME"},
}

// In a folder that holds programs of all sorts, such as ~/.local/bin, only these are looked for.
const (
	standalonePrograms = "uv uvx ruff micromamba pixi pnpm bun deno golangci-lint"
	otherPrograms      = "python python3 poetry pdm hatch pipenv tox nox conda mamba node npm npx yarn corepack go gofmt cargo rustc java javac mvn gradle"
)

// findToolchains puts on the PATH what the project pins, then what this user's PATH selects, and then what is still missing.
func (f *finder) findToolchains() {
	stores := slices.DeleteFunc(f.stores(), func(s store) bool { return slices.Contains(f.Without, s.language) })
	of := func(language Language) []store {
		return slices.DeleteFunc(slices.Clone(stores), func(s store) bool { return s.language != language })
	}
	if home := os.Getenv("JAVA_HOME"); f.install(home) != nil {
		f.Env["JAVA_HOME"] = home
	}
	for _, m := range managed {
		f.usePinned(m.language, of(m.language))
	}
	cargo, goPrograms := f.folder("CARGO_HOME", ".cargo")+"/bin", f.goPrograms()
	// A client that was not started from a shell has a short PATH, so the usual folders follow.
	for _, dir := range append(filepath.SplitList(os.Getenv("PATH")), "/usr/local/bin", "/usr/bin", filepath.Join(f.home, ".local/bin"), cargo, "/usr/local/go/bin", goPrograms) {
		dir = filepath.Clean(dir)
		shimmed := slices.DeleteFunc(slices.Clone(stores), func(s store) bool { return s.shims != dir })
		for _, s := range shimmed {
			f.useChosen(s)
		}
		if len(shimmed) == 0 && !strings.HasSuffix(dir, "/shims") && !slices.Contains(f.Path, dir) {
			f.useFolder(dir, dir == cargo || dir == goPrograms)
		}
	}
	for _, m := range managed {
		if !f.onPath(m.program) && !slices.Contains(f.Without, m.language) && !f.use(os.Getenv(m.variable)) && !slices.ContainsFunc(of(m.language), f.useChosen) {
			f.useVersion(of(m.language), newest)
		}
	}
	if f.onPath("rustup") {
		f.showRustup()
	}
}

func (f *finder) goPrograms() string {
	first, _, _ := strings.Cut(f.folder("GOPATH", "go"), ":")
	return filepath.Clean(cmp.Or(os.Getenv("GOBIN"), first+"/bin"))
}

// onPath reports whether the sandbox will find a program.
func (f *finder) onPath(program string) bool {
	return slices.ContainsFunc(f.Path, func(dir string) bool {
		real, err := filepath.EvalSymlinks(filepath.Join(dir, program))
		return err == nil && f.shows(real)
	})
}

func (f *finder) addPath(dir string) {
	if !slices.Contains(f.Path, dir) && !strings.Contains(dir, ":") {
		f.Path = append(f.Path, dir)
	}
}

// use shows an installation, and puts its programs on the PATH.
func (f *finder) use(prefix string) bool {
	if f.install(prefix) == nil {
		return false
	}
	f.addPath(filepath.Join(prefix, "bin"))
	return true
}

// useVersion returns the installation that it used, or "".
func (f *finder) useVersion(stores []store, wanted string) string {
	found := matching(stores, wanted)
	if i := slices.IndexFunc(found, f.use); i >= 0 {
		return found[i]
	}
	return ""
}

// useChosen uses the versions that a manager does outside any project.
func (f *finder) useChosen(s store) (used bool) {
	if s.chosen == nil || !exists(s.dir) {
		return false
	}
	for _, wanted := range s.chosen() {
		used = f.useVersion([]store{s}, wanted) != "" || used
	}
	return used
}

func (f *finder) usePinned(language Language, stores []store) {
	stores = slices.DeleteFunc(stores, func(s store) bool { return !exists(s.dir) })
	if len(stores) == 0 || f.SystemOnly {
		return
	}
	versions, file := f.pinned(language)
	for i, asked := range versions {
		wanted := asked
		if language == Node {
			wanted = f.nvmAlias(asked)
		}
		switch used := f.useVersion(stores, wanted); {
		case used != "" && language == java && i == 0:
			f.Env["JAVA_HOME"] = used
		case used == "" && asked != "system":
			f.note("%s asks for %s %.40q, which no version manager here has installed", file, language, asked)
		}
	}
}

// useFolder takes a folder of this user's PATH. whole says that an installer keeps only compiled programs there.
func (f *finder) useFolder(dir string, whole bool) {
	if drive, ok := strings.CutPrefix(dir, "/mnt/"); ok && strings.Index(drive, "/") == 1 {
		return // a drive of Windows, which is slow to ask and has no toolchain for Linux
	}
	if dir == "/snap/bin" { // its programs need snapd, but the toolchains behind them do not
		for _, m := range managed {
			if !slices.Contains(f.Without, m.language) {
				f.use("/snap/" + m.program + "/current")
			}
		}
		return
	}
	real, ok := f.trusted(dir)
	if !ok {
		return
	}
	if whole && f.bind(real) {
		f.reach(dir, real)
		f.addPath(dir)
		return
	}
	if name := filepath.Base(real); !mounts.IsSystem(real) && (name == "bin" || name == "condabin") {
		if l := f.layoutOf(filepath.Dir(real)); l != nil {
			if !slices.Contains(f.Without, l.language) && f.install(filepath.Dir(real)) != nil {
				f.Installed.Follow(dir, real)
				f.addPath(dir)
			}
			return
		}
	}
	used := mounts.IsSystem(real) && mounts.IsSystem(dir)
	for name := range strings.FieldsSeq(standalonePrograms + " " + otherPrograms) {
		program, alone := filepath.Join(dir, name), slices.Contains(strings.Fields(standalonePrograms), name)
		replaced := strings.HasPrefix(name, "python") && slices.Contains(f.Without, Python) || name == "node" && slices.Contains(f.Without, Node)
		if !replaced && exists(program) && !slices.Contains(f.Path, real) {
			used = f.showProgram(program, alone) || used
		}
	}
	if used {
		f.addPath(dir)
	}
}

// showRustup shows all of rustup's toolchains. Its programs choose among them in the sandbox, as rust-toolchain says.
func (f *finder) showRustup() {
	home, ok := f.trusted(f.folder("RUSTUP_HOME", ".rustup"))
	if !ok || !f.bind(home+"/toolchains") {
		return
	}
	f.bind(home + "/settings.toml")
	f.reach(f.folder("RUSTUP_HOME", ".rustup")+"/toolchains", home+"/toolchains")
	f.Env["RUSTUP_HOME"], f.Env["RUSTUP_AUTO_INSTALL"] = home, "0"
	versions, _ := f.pinned(rust)
	if len(versions) > 0 && f.read("rust-toolchain")+f.read("rust-toolchain.toml") == "" {
		if found := matching([]store{{language: rust, dir: home + "/toolchains"}}, versions[0]); len(found) > 0 && versions[0] != "stable" {
			f.Env["RUSTUP_TOOLCHAIN"] = filepath.Base(found[0])
		}
	}
}
