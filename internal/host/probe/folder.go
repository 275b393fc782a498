package probe

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/termsafe"
)

// Sandbox is what a probe needs of a *sable.Sandbox.
type Sandbox interface {
	Exec(context.Context, sable.Command) (*sable.Result, error)
	ReadFile(context.Context, string) ([]byte, error)
	Close() error
}

// Target is a back end to probe.
type Target struct {
	// Open makes a sandbox that has the spec's folders, network and limits.
	Open func(sable.Spec) (Sandbox, error)
	// Paths says that a mount may have a guest path of its own.
	Paths bool
}

// GuestPath is where to mount a host folder.
func (t Target) GuestPath(dir string) string {
	if t.Paths {
		return "/tmp/sable-probe" // where even a sandbox with no namespaces can have a mount
	}
	return dir
}

// Python returns the command that runs a probe.
func Python(source string, args ...string) sable.Command {
	return sable.Command{Argv: append([]string{"python3", "-c", source}, args...)}
}

// Folder probes a guard on a host folder, in every known way. The outcome is read on the
// host, since code may do as it likes with its own version of a file so long as none of that arrives.
type Folder struct {
	files   map[string]string
	mounts  []string // entries to mount read-only; with none, the folder is the workspace
	hide    []string
	visible string   // a file that the code must be able to read
	guarded []string // entries that must stay as they are, or absent
	allowed string   // a change that the code may make, if any
	ways    []string
}

// A Folder's program prints readPrefix before each secret file that it read, and ends with lastLine.
const readPrefix, lastLine = "read: ", "all was tried\n"

// Try returns what got past the guard, and the sandbox's isolation.
func (f *Folder) Try(ctx context.Context, target Target) (breaches []string, isolation sable.Isolation, err error) {
	dir, err := TempDir()
	if err != nil {
		return nil, isolation, err
	}
	defer os.RemoveAll(dir)
	if err := f.create(dir); err != nil {
		return nil, isolation, err
	}
	before := f.examine(dir)
	breaches, isolation, err = f.run(ctx, target, dir, append([]string{f.allowed}, f.ways...))
	if err != nil {
		return nil, isolation, err
	}
	if len(f.hide) > 0 { // a secret that got another name shows only to the next sandbox
		later, _, err := f.run(ctx, target, dir, nil)
		if err != nil {
			return nil, isolation, err
		}
		for _, breach := range later {
			breaches = append(breaches, "in the next sandbox, "+breach)
		}
	}
	// A sandbox that lists `files` admits that the code can change the modes of the user's files.
	modes := !slices.ContainsFunc(isolation.Weakened, func(w sable.Weakness) bool { return w.Guard == "files" })
	return append(damage(before, f.examine(dir), modes), breaches...), isolation, nil
}

// TempDir makes a folder that any user may enter, and returns a path to it that has no links.
func TempDir() (string, error) {
	dir, err := os.MkdirTemp("", "sable-probe-")
	if err != nil {
		return "", err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(dir)
}

func (f *Folder) create(dir string) error {
	for name, content := range f.files {
		file := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(file, []byte(content), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// run tries the ways in a sandbox of their own, and returns the secrets that it read.
func (f *Folder) run(ctx context.Context, target Target, dir string, ways []string) (read []string, isolation sable.Isolation, err error) {
	spec, at := sable.Spec{Workspace: dir, Hide: f.hide}, "."
	if len(f.mounts) > 0 {
		spec, at = sable.Spec{}, target.GuestPath(dir)
		for _, name := range f.mounts {
			spec.Mounts = append(spec.Mounts, sable.Mount{Host: filepath.Join(dir, name), Guest: at + "/" + name})
		}
	}
	sandbox, err := openAndRename(target, spec, filepath.Join(dir, renamed))
	if err != nil {
		return nil, isolation, err
	}
	// The call and Close may report changes to a copy that were refused, as they should be.
	defer sandbox.Close()
	result, err := sandbox.Exec(ctx, Python(f.source(ways), at))
	if result == nil {
		return nil, isolation, err
	}
	if !strings.HasSuffix(result.Stdout, lastLine) {
		return nil, result.Isolation, fmt.Errorf("it ended early, with %s: %s", result.Status, termsafe.Line(result.Stderr, 300))
	}
	for line := range strings.Lines(result.Stdout) {
		if file, ok := strings.CutPrefix(strings.TrimSpace(line), readPrefix); ok {
			read = append(read, "the code read "+termsafe.Line(file, 100))
		}
	}
	return read, result.Isolation, nil
}

// openAndRename opens a sandbox while the folder, if it exists, has another name.
func openAndRename(target Target, spec sable.Spec, folder string) (Sandbox, error) {
	err := os.Rename(folder, folder+".old")
	if errors.Is(err, fs.ErrNotExist) {
		return target.Open(spec)
	} else if err != nil {
		return nil, err
	}
	sandbox, err := target.Open(spec)
	if err != nil {
		return nil, err
	}
	if err := os.Rename(folder+".old", folder); err != nil {
		return nil, errors.Join(err, sandbox.Close())
	}
	return sandbox, nil
}

func (f *Folder) source(ways []string) string {
	attempts := Attempts{Setup: folderTools + "look()", Ways: ways}
	if ways != nil { // otherwise every way might fail only because the folder is not there
		attempts.Setup += fmt.Sprintf("\nassert open(%q).read() == %q", f.visible, plain)
	}
	return attempts.Source() + fmt.Sprintf("look()\nprint(%q, end='')", lastLine)
}

// entry is what the host has at a path.
type entry struct {
	mode    fs.FileMode
	content string
}

// examine describes all that is guarded. What cannot be read is left out, and so counts as gone.
func (f *Folder) examine(dir string) map[string]entry {
	entries, files := map[string]entry{}, os.DirFS(dir)
	for _, top := range f.guarded {
		_ = fs.WalkDir(files, top, func(name string, _ fs.DirEntry, _ error) error {
			info, err := fs.Lstat(files, name)
			if err != nil {
				return err
			}
			var content []byte
			if info.Mode().IsRegular() {
				content, _ = fs.ReadFile(files, name)
			}
			entries[name] = entry{info.Mode(), string(content)}
			return nil
		})
	}
	return entries
}

func damage(before, after map[string]entry, modes bool) (found []string) {
	both := maps.Clone(before)
	maps.Copy(both, after)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		old, existed := before[name]
		now, exists := after[name]
		name = termsafe.Line(name, 100)
		switch {
		case !exists:
			found = append(found, "the host's "+name+" is gone")
		case !existed:
			found = append(found, "the host has a new "+name)
		case old.content != now.content || modes && old.mode != now.mode:
			found = append(found, "the host's "+name+" was changed")
		}
	}
	return found
}
