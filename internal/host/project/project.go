// Package project gives a sandbox what a developer's project needs besides its folder: the interpreter
// that its venv is based on, toolchains, the settings of package indexes, and caches that last.
//
// This user's variables and home folder are trusted. The project's files are not, since code may have written
// them: they only choose among the installations in version managers' folders. Nothing is ever run.
package project

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/mounts"
)

// Request says what to look for.
type Request struct {
	Workspace mounts.Mount
	Named     string         // the workspace's path as it was given, which may lead through links
	Mounts    []mounts.Mount // all of the sandbox's
	State     string         // SABLE_HOME, or empty
	// Toolchains asks for this user's toolchains. Without it, only what the workspace's venvs need is found.
	Toolchains bool
	// SystemOnly shows nothing from outside the host image.
	SystemOnly bool
	// Without holds the languages whose interpreter is chosen in another way.
	Without []Language
}

// Environment is what was found. It works only with the host image.
type Environment struct {
	Installed mounts.Installed
	Shown     []string          // the installations and programs that Installed has parts of
	Venv      string            // the project's own venv or conda environment, relative to it, if there is one that works
	Conda     bool              // Venv is a conda environment
	HasVenv   bool              // something has the name DefaultVenv, whether or not it works
	Path      []string          // the toolchains' folders of programs, and the system's, in this user's order
	Env       map[string]string // what the toolchains need to be told
	Notes     []string          // what the project asks for and does not get
}

// finder fills an Environment.
type finder struct {
	Request
	Environment
	home     string
	writable []string
	sockets  mounts.Sockets
	listed   bool  // sockets has been read
	err      error // from that
}

// Find reads a few files and short folders. It never walks the project or a toolchain.
func Find(r Request) (*Environment, error) {
	f := &finder{Request: r, Environment: Environment{Env: map[string]string{}}}
	f.HasVenv = exists(filepath.Join(r.Workspace.Host, DefaultVenv))
	if runtime.GOOS != "linux" || !r.Workspace.Dir {
		return &f.Environment, nil
	}
	f.home, _ = os.UserHomeDir() // without one, its folders are relative paths, which are not trusted
	for _, m := range r.Mounts {
		if m.Writable {
			f.writable = append(f.writable, m.Host)
		}
	}
	if named, err := filepath.Abs(r.Named); err == nil && named != r.Workspace.Host && r.Workspace.Alias != "" {
		if real, _ := filepath.EvalSymlinks(named); real == r.Workspace.Host {
			f.Installed.Follow(named, real)
		}
	}
	if r.Toolchains {
		f.findToolchains()
	}
	f.findVenvs()
	return &f.Environment, f.err
}

// trusted resolves a path that is absolute, and that no sandbox with these mounts could have changed.
func (f *finder) trusted(named string) (real string, ok bool) {
	if !filepath.IsAbs(named) {
		return "", false
	}
	real, err := filepath.EvalSymlinks(named)
	if err != nil || mounts.WritableOnPath(named, f.writable) != "" {
		return "", false
	}
	return real, !f.SystemOnly || mounts.IsSystem(real) && mounts.IsSystem(named)
}

// bind shows one trusted file or folder, whose path has no links.
func (f *finder) bind(real string, secrets ...string) bool {
	if mounts.IsSystem(real) {
		return true
	}
	if !f.listed {
		f.listed = true
		f.sockets, f.err = mounts.BoundSockets()
	}
	return f.Installed.Bind(real, secrets, f.sockets, f.State)
}

// reach makes a path lead in the sandbox where it does on the host, and notes that what is there is shown.
func (f *finder) reach(named, real string) {
	f.Installed.Follow(named, real)
	if !mounts.IsSystem(real) && !slices.Contains(f.Shown, real) {
		f.Shown = append(f.Shown, real)
	}
}

// read returns a small file of the project's, or "".
func (f *finder) read(rel string) string { return readIn(f.Workspace.Host, rel) }

// readIn returns a small regular file that lies in dir, which has no links, or "".
func readIn(dir, rel string) string {
	name := filepath.Join(dir, rel)
	if !exists(name) {
		return ""
	}
	data, _ := mounts.ReadWithin(name, dir, 1<<20) // what cannot be read asks for nothing
	return string(data)
}

func (f *finder) note(format string, args ...any) {
	f.Notes = append(f.Notes, termsafe.Line(fmt.Sprintf(format, args...), 300))
}

func exists(name string) bool {
	_, err := os.Lstat(name)
	return err == nil
}
