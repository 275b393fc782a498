// Package interp holds the programs that run inside a sandbox's Python, Node and Bash, and the host's decoder of what they report.
//
// A driver finds a Unix stream socket on descriptor 3 and writes reports to it, one JSON object a line:
//
//	{"type":"result","main":true,"data":{"text/plain":"4"}}
//	{"type":"error","name":"ValueError","value":"…","traceback":"…","cut":false}
//	{"type":"truncated"}    a result was cut or left out for its size
//
// A stateful interpreter also reads one [CellWith] line for each cell, and writes three plain lines: "ready" once it has
// started, "begin" once SIGINT would interrupt the cell, and "done N" after the cell's output is flushed. N is 0, 1 for an
// exception, 130 for an interrupt, or the code with which the cell asked to exit. It ends when the socket does.
// Before a later cell's "begin", a repeated SIGINT interrupts the background work that keeps that cell from starting.
// A cell's exception is only reported; a script's is also printed on stderr, as the bare interpreter prints it.
// Bash's driver reads [ShellCell] requests instead, writes only "begin" and "done N", and is never interrupted.
//
// A script always reports the pictures and other rich values that it shows. With SABLE_RESULTS=1 in its environment, display()
// reports plain values too instead of printing them, and Python adds its last expression and the figures that it left open.
//
// The drivers use only the standard library. These are the corners of their behaviour:
//
//   - A cell shows up to 20 columns of a DataFrame. A __repr__ that raises is described, and a format whose method
//     raises is left out.
//   - A Python that a command starts has no driver. Its fonts, and the line that says that a figure was not shown, come
//     from a start-up hook on PYTHONPATH, which a command or a Bash script gets if it names python or a .py file. So
//     there is none under python3 -I or another PYTHONPATH.
//   - A top-level name can be declared again in a later cell. Until then, assigning to a const or an import throws a
//     TypeError, except from eval, a with block, or a function that is older than the constant.
//   - A top-level variable or class named like a global class, such as URL, is renamed to $URL$, so that fetch and
//     packages keep the real one.
//   - A JavaScript cell does not wait for a server, for the callbacks of crypto and zlib, or for what is unreferenced.
//     An interrupt cancels its timers, though one that is due may still fire.
//   - f<T>(x) alone is valid JavaScript, so it compares. ./a and ./a.js import a.ts. A stack that a cell prints for
//     itself may have the lines of the compiled code.
//   - A Bash script that names an interpreter starts as a copy of that shell. After a shell is replaced, earlier jobs
//     run on, but %1 no longer names one.
//
// # Pools
//
// sable_preload.py records what the imports read, and sable_prelude.py reads the code. A standby executes a new Python,
// with nothing preloaded, if:
//
//   - the code does something before it imports a preloaded module that the import could notice, such as setting a
//     variable, changing sys.path, seeding a generator, writing a file or importing a module of its own;
//   - a file beside the code has the name of a module that was loaded, as random.py does;
//   - a file or variable that the imports read or looked for is now different, or a module has kept the name of another
//     working directory;
//   - PATH leads to a Python in a writable mount, such as a workspace's venv;
//   - a package has been installed or removed, or the date has changed. The zygote is then replaced too.
//
// Nothing is preloaded, and the log says why, if a module prints or warns when it is imported, keeps the time, starts a
// Python thread or a timer, or writes in the working directory.
//
// A script in a pooled Python ends without freeing the interpreter's modules, once its threads, its atexit handlers and
// the exit handlers of C code have finished. If there is an open descriptor or an object with __del__, or the script
// has loaded an extension from outside the standard library, Python ends in its usual way.
//
// sable_twin.py decides whether a zygote may fork. It imports the modules twice and compares all that the two imports
// keep: Python's objects, the variables of C libraries, and the memory that they have from malloc. A generator that
// differs between the two was not seeded, and is seeded anew in every fork. What the imports wrote in the home folder
// or /tmp is copied into each sandbox. There is no fork if:
//
//   - anything else differs between the two imports, such as a token, a process id or the state of a generator in C.
//     Pydantic and PyArrow are such modules, and pandas imports PyArrow where that is installed;
//   - a module draws from a generator that was not seeded when it is imported, as SymPy does;
//   - a module leaves a file open, makes shared memory, starts a thread or a process, or writes more than 1 MiB;
//   - the image's Python has no ctypes, or there are modules to preload and the image has no glibc;
//   - there are 200 mounts or more;
//   - Sable is not root and disk is more than half of memory.
package interp

import (
	"embed"
	"encoding/json"
	"io/fs"
	"path"
	"strings"
	"unicode"

	"github.com/sable/sable/internal/base/errdefs"
)

//go:embed python/*.py javascript/*js bash/*.sh figures/*.py
var sources embed.FS

// Unhide is the last part of every sitecustomize.py of Sable's. It is joined on, since an import would slow each start.
//
//go:embed startup/unhide.py
var Unhide []byte

// FigureHook names the start-up hook of a Python that has no driver, to [Files] and as a folder in the sandbox.
const FigureHook = "figures"

// Files returns, by base name, the files that [Script] and [Interpreter] expect in their dir.
// It is empty for a language that needs none.
func Files(language string) map[string][]byte {
	if language == "typescript" {
		language = "javascript"
	}
	files := map[string][]byte{}
	entries, _ := fs.ReadDir(sources, language)
	for _, entry := range entries {
		if data, err := sources.ReadFile(path.Join(language, entry.Name())); err == nil {
			files[entry.Name()] = data
		}
	}
	if hook := files["sitecustomize.py"]; hook != nil {
		files["sitecustomize.py"] = append(hook, Unhide...)
	}
	if language == FigureHook {
		files["sable_fonts.py"], _ = sources.ReadFile("python/sable_fonts.py")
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
	case "javascript", "typescript":
		hook := "sable_copied.cjs"
		if inPlace {
			hook = "sable_script.cjs"
		}
		argv = []string{"--require=" + path.Join(dir, hook)}
		if language == "typescript" { // its driver uses Node's own parser
			argv = append(argv, "--expose-internals", "--require="+path.Join(dir, "sable_typescript_script.cjs"))
		}
		argv = append(argv, "--")
	}
	return append(append(argv, script), args...)
}

// Interpreter returns the arguments that follow the interpreter's name to start a stateful interpreter.
func Interpreter(language, dir string) []string {
	switch language {
	case "python":
		return []string{path.Join(dir, "sable_cell.py")}
	case "javascript", "typescript":
		return []string{
			"--expose-internals",            // for Node's own parser, and for signals in a worker thread
			"--no-force-async-hooks-checks", // an interrupt abandons a callback, which these would take for corruption
			path.Join(dir, "sable_cell.cjs"), language,
		}
	}
	return []string{path.Join(dir, "sable_shell.sh")}
}

// Standby returns the arguments that follow Python's name to start it ahead of its work, with modules imported.
func Standby(dir string, modules []string) []string {
	return append([]string{path.Join(dir, "sable_script.py"), "ahead", "sable_standby"}, modules...)
}

// Zygote is [Standby] for a Python that is forked into many sandboxes.
func Zygote(dir string, modules []string) []string {
	return append([]string{path.Join(dir, "sable_script.py"), "ahead", "sable_zygote"}, modules...)
}

// CheckModule checks the name of one of those modules.
func CheckModule(name string) error {
	for part := range strings.SplitSeq(name, ".") {
		if part == "" || strings.ContainsFunc(part, func(r rune) bool { return r != '_' && !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
			return errdefs.Invalidf("cannot preload %q; give a module's name as import takes it, such as sklearn or matplotlib.pyplot", name)
		}
	}
	return nil
}

// Settings are a cell's variables and folder. What they change is put back when the cell ends.
type Settings struct {
	// Env and Dir are the call's own. An interpreter starts with those of its
	// first cell, so it applies only the ones that differ from them.
	Env map[string]string `json:"env,omitempty"`
	Dir string            `json:"dir,omitempty"`
	// Passing is always applied.
	Passing map[string]string `json:"passing,omitempty"`
}

// CellWith returns the request for one cell, with its newline. settings may be nil.
func CellWith(code string, settings *Settings) []byte {
	line, _ := json.Marshal(struct { // strings always marshal
		Code string `json:"code"`
		*Settings
	}{code, settings})
	return append(line, '\n')
}
