package project

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/host/mounts"
)

// Language names a kind of toolchain, as .tool-versions and mise do.
type Language string

// The languages.
const (
	Python Language = "python"
	Node   Language = "node"
	golang Language = "go"
	rust   Language = "rust"
	java   Language = "java"
	maven  Language = "maven"
	gradle Language = "gradle"
)

// layout is the shape of one kind of installation.
type layout struct {
	language Language
	signs    string // globs that must all match
	// parts are all that is shown. Settings, where logins are kept, lie beside them, and so stay out of sight even if they are written later.
	parts   string
	secrets string // inside the parts
}

const venvConfig = "pyvenv.cfg"

// layouts are tried in order.
var layouts = []layout{
	{Python, "bin " + venvConfig, "bin lib lib64 " + venvConfig, ""},
	{Python, "bin conda-meta", "bin condabin sbin lib lib64 libexec include share ssl compiler_compat *-conda-linux-gnu etc/profile.d etc/fonts", ""},
	{"", "bin Cellar", "bin sbin lib include share opt Cellar etc/ca-certificates etc/openssl@3/cert.pem", "lib/node_modules/npm/npmrc"}, // Homebrew
	{Python, "bin lib*/p*y*[0-9].[0-9]*/os.py", "bin lib lib64 include share", ""},
	{Node, "bin/node include/node", "bin lib include share", "lib/node_modules/npm/npmrc lib/node_modules/npm/.npmrc"},
	{golang, "bin/go pkg/tool", "bin pkg src lib api misc go.env VERSION", ""},
	{rust, "bin/rustc lib/rustlib", "bin lib libexec", ""},
	{java, "bin/java release", "bin lib conf include jmods jre release", "conf/management/jmxremote.password jre/lib/management/jmxremote.password"},
	{maven, "bin/mvn boot", "bin boot lib conf/logging", ""},
	{gradle, "bin/gradle lib/plugins", "bin lib", ""},
}

func glob(dir, pattern string) []string {
	found, _ := fs.Glob(os.DirFS(dir), pattern) // the patterns are well formed
	return found
}

// layoutOf returns nil for a folder that is not an installation. A folder that programs of all sorts are installed in is none.
func (f *finder) layoutOf(real string) *layout {
	home, _ := filepath.EvalSymlinks(f.home)
	local, _ := filepath.EvalSymlinks(filepath.Join(f.home, ".local"))
	if real == home || real == local || real == "/" {
		return nil
	}
	for i, l := range layouts {
		if !slices.ContainsFunc(strings.Fields(l.signs), func(sign string) bool { return glob(real, sign) == nil }) {
			return &layouts[i]
		}
	}
	return nil
}

// install shows the installation at a path, and returns its layout, or nil if there is none that may be shown.
func (f *finder) install(named string) *layout {
	real, ok := f.trusted(named)
	if !ok {
		return nil
	}
	l := f.layoutOf(real)
	if l == nil {
		return nil
	}
	known := slices.Contains(f.Shown, real) || mounts.IsSystem(real)
	if !known && !f.bindParts(real, l) {
		return nil
	}
	f.reach(named, real)
	if !known && exists(filepath.Join(real, venvConfig)) {
		f.showBase(real, ".")
	}
	return l
}

// bindParts follows no link, since an installation may be another project's venv.
func (f *finder) bindParts(real string, l *layout) (shown bool) {
	for pattern := range strings.FieldsSeq(l.parts) {
		for _, part := range glob(real, pattern) {
			at := filepath.Join(real, part)
			if target, err := os.Readlink(at); err == nil {
				f.Installed.Link(at, target)
				continue
			}
			var secrets []string
			for secret := range strings.FieldsSeq(l.secrets) {
				if rel, ok := strings.CutPrefix(secret, part+"/"); ok {
					secrets = append(secrets, rel)
				}
			}
			shown = f.bind(at, secrets...) || shown
		}
	}
	return shown
}

// showProgram shows what a program on the PATH needs: its installation, its npm package, or if alone is true, just the file.
func (f *finder) showProgram(named string, alone bool) bool {
	real, ok := f.trusted(named)
	if !ok {
		return false
	}
	shown := real
	switch pack := npmPackageOf(real); {
	case mounts.IsSystem(real):
	case filepath.Base(filepath.Dir(real)) == "bin" && f.install(prefixOf(real)) != nil:
		shown = prefixOf(real)
	case pack != "" && f.bind(pack, "npmrc", ".npmrc"):
		shown = pack
	case !alone || !isCompiled(real) || !f.bind(real):
		return false
	}
	f.Installed.Follow(named, real)
	f.reach(shown, shown)
	return true
}

// prefixOf returns the folder above a program's.
func prefixOf(program string) string { return filepath.Dir(filepath.Dir(program)) }

// npmPackageOf returns the folder of the globally installed package that holds a file, or "".
func npmPackageOf(file string) string {
	const modules = "/lib/node_modules/"
	prefix, rest, _ := strings.Cut(file, modules)
	name, _, inside := strings.Cut(rest, "/")
	if !inside || strings.HasPrefix(name, "@") {
		return ""
	}
	return prefix + modules + name
}

// isCompiled tells a program from a script, which may hold a token.
func isCompiled(name string) bool {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(name)
	if err != nil {
		return false
	}
	defer file.Close()
	start := make([]byte, 4)
	_, err = io.ReadFull(file, start)
	return err == nil && bytes.Equal(start, []byte("\x7fELF"))
}
