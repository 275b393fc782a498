package agent

import (
	"fmt"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/interp"
)

// pythonWrapper runs a command with the hooks on PYTHONPATH, even in `PYTHONPATH=src pytest`.
const pythonWrapper = `#!/bin/sh
case :$PYTHONPATH: in *:%[1]s:*) ;; *) export PYTHONPATH=%[1]s"${PYTHONPATH:+:$PYTHONPATH}" ;; esac
%[3]sexec %[2]s "$@"
`

// unlessUninstalled ends the wrapper of a venv's command whose package pip has removed from the code's view.
const unlessUninstalled = `view=$HOME/.local/share/sable/views/bin name=${0##*/}
if [ -d "$view" ] && [ ! -L "$view/$name" ]; then echo "$name: command not found" >&2; exit 127; fi
`

// npmWrapper keeps npm from taking the layer for the project, which is the nearest
// folder that has a package.json or a node_modules. With neither, npm uses the working directory.
const npmWrapper = `#!/bin/sh
dir=$(pwd -P)
until [ -z "$dir" ] || [ -e "$dir/package.json" ] || [ -d "$dir/node_modules" ]; do dir=${dir%%/*}; done
if [ "$dir/node_modules" = %[1]s ]; then
	for word; do
		case $word in
		install | i | in | add | install-test | it | link | ln | uninstall | un | remove | rm | r | update | up | prune | dedupe)
			mkdir node_modules 2>/dev/null || break
			%[2]s "$@"
			status=$?
			rmdir node_modules 2>/dev/null
			exit $status
			;;
		esac
	done
fi
exec %[2]s "$@"
`

// writeWrappers also writes Python's drivers, since the hook is one of them.
func (r *runtimeDir) writeWrappers(request *protocol.Wrappers) error {
	if request == nil {
		return protocol.ErrProtocol
	}
	if err := r.prepare(&protocol.Call{Library: "python"}); err != nil {
		return err
	}
	if unix.Access("/bin/sh", unix.X_OK) != nil {
		return nil //nolint:nilerr // with no shell there are no shell lines either
	}
	search := []string{"PATH=" + string(request.Path)}
	python, _ := lookPath(string(request.Python), search, unix.AT_FDCWD) // the image need not have one
	scripts := pythonWrappers(request, python)
	hasPython := len(scripts) > 0
	if npm, err := lookPath("npm", search, unix.AT_FDCWD); err == nil && request.NodeModules != "" {
		scripts["npm"] = fmt.Appendf(nil, npmWrapper, interp.ShellWord(string(request.NodeModules)), interp.ShellWord(npm))
	}
	err := r.edit(func() error {
		if err := r.write(protocol.WrapperFolder, scripts); err != nil {
			return err
		}
		for name := range scripts {
			if err := r.root.Chmod(path.Join(protocol.WrapperFolder, name), 0o555); err != nil {
				return err
			}
		}
		if !hasPython {
			return nil
		}
		return r.root.Symlink(python, "python") // for the hook, which must know this interpreter from others
	})
	if err != nil {
		return fmt.Errorf("storing the wrappers in the sandbox: %w", err)
	}
	return nil
}

// pythonWrappers returns none for an image's Python that is not a venv's, since
// that finds what pip installs with no hook.
func pythonWrappers(request *protocol.Wrappers, python string) map[string][]byte {
	scripts := map[string][]byte{}
	add := func(name, command, check string) {
		scripts[name] = fmt.Appendf(nil, pythonWrapper, interp.ShellWord(string(request.Hooks)), command, check)
	}
	programs := path.Dir(python)
	isVenv := unix.Access(path.Join(programs, "../pyvenv.cfg"), unix.R_OK) == nil
	if python == "" || !isVenv && python != string(request.Python) {
		return scripts
	}
	if isVenv {
		entries, _ := os.ReadDir(programs) // what cannot be listed is still on the PATH
		for _, entry := range entries {
			program := path.Join(programs, entry.Name())
			isSourced := strings.HasPrefix(entry.Name(), "activate") // a shell would find the wrapper for `source activate`
			if !entry.IsDir() && !isSourced && unix.Access(program, unix.X_OK) == nil {
				add(entry.Name(), interp.ShellWord(program), unlessUninstalled)
			}
		}
	}
	for _, name := range []string{"python", "python3"} {
		if scripts[name] == nil {
			add(name, interp.ShellWord(python), "")
		}
	}
	// Otherwise the image's pip would be found, and would install for the image's Python.
	for _, name := range []string{"pip", "pip3"} {
		add(name, interp.ShellWord(python)+" -c "+interp.ShellWord(runPip), "")
	}
	return scripts
}

// runPip is `-m pip`, but never takes a pip.py in the working directory for it.
const runPip = `import sys; sys.path[:] = filter(None, sys.path); import runpy; runpy.run_module("pip", run_name="__main__", alter_sys=True)`
