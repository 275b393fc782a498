// Package driver holds the programs that run inside a sandbox's Python and Node, and the host's decoder of what they report.
//
// A driver finds a Unix stream socket on descriptor 3 and writes reports to it, one JSON object a line:
//
//	{"type":"result","main":true,"data":{"text/plain":"4"}}
//	{"type":"error","name":"ValueError","value":"…","traceback":"…"}
//	{"type":"truncated"}    a result was cut or left out for its size
//
// A stateful interpreter also reads one [CellWith] line for each cell, and writes three plain lines: "ready" once it has
// started, "begin" once SIGINT would interrupt the cell, and "done N" after the cell's output is flushed. N is 0, 1 for an
// exception, 130 for an interrupt, or the code with which the cell asked to exit. It ends when the socket does.
// A cell's exception is only reported; a script's is also printed on stderr, as the bare interpreter prints it.
//
// A Python script reports results only when SABLE_RESULTS=1 is in its environment.
package driver

import (
	"embed"
	"encoding/json"
	"io/fs"
	"path"
	"strings"
	"unicode"

	"github.com/sable/sable/internal/fault"
)

//go:embed python/*.py javascript/*js
var sources embed.FS

// Files returns, by base name, the files that [Script] and [Interpreter] expect in their dir.
// It is empty for a language that needs none.
func Files(language string) map[string][]byte {
	files := map[string][]byte{}
	entries, _ := fs.ReadDir(sources, language)
	for _, entry := range entries {
		if data, err := sources.ReadFile(path.Join(language, entry.Name())); err == nil {
			files[entry.Name()] = data
		}
	}
	return files
}

// Script returns the arguments that follow the interpreter's name to run the file script once. With inPlace, imports resolve
// from the script's folder; without, the script is a copy and they resolve from the working directory.
func Script(language, dir, script string, inPlace bool, args []string) []string {
	var argv []string
	switch language {
	case "python":
		mode := "copied"
		if inPlace {
			mode = "in-place"
		}
		argv = []string{path.Join(dir, "sable_script.py"), mode}
	case "javascript":
		hook := "sable_copied.cjs"
		if inPlace {
			hook = "sable_script.cjs"
		}
		argv = []string{"--require=" + path.Join(dir, hook), "--"}
	}
	return append(append(argv, script), args...)
}

// Interpreter returns the arguments that follow the interpreter's name to start a stateful interpreter,
// or nil for a language that has none.
func Interpreter(language, dir string) []string {
	switch language {
	case "python":
		return []string{path.Join(dir, "sable_cell.py")}
	case "javascript":
		return []string{
			"--expose-internals",            // for Node's own parser, and for signals in a worker thread
			"--no-force-async-hooks-checks", // an interrupt abandons a callback, which these would take for corruption
			path.Join(dir, "sable_cell.cjs"),
		}
	}
	return nil
}

// Standby returns the arguments that follow Python's name to start it ahead of its work, with modules imported.
func Standby(dir string, modules []string) []string {
	return append([]string{path.Join(dir, "sable_standby.py")}, modules...)
}

// Parent is [Standby] for a Python that is forked into many sandboxes.
func Parent(dir string, modules []string) []string {
	return append([]string{path.Join(dir, "sable_parent.py")}, modules...)
}

// CheckModule checks the name of one of those modules.
func CheckModule(name string) error {
	for part := range strings.SplitSeq(name, ".") {
		if part == "" || strings.ContainsFunc(part, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
			return fault.Invalidf("cannot preload %q; give a module's name as import takes it, such as sklearn or matplotlib.pyplot", name)
		}
	}
	return nil
}

// CellWith returns the request for one cell, with its newline. The variables in env are put back when the cell ends.
func CellWith(code string, env map[string]string) []byte {
	request := map[string]any{"code": code}
	if len(env) > 0 {
		request["env"] = env
	}
	line, _ := json.Marshal(request) // strings always marshal
	return append(line, '\n')
}
