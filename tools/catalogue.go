package tools

import (
	"context"
	"fmt"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/bytesize"
)

// tool is the one definition from which every form is derived.
type tool struct {
	name       string
	parameters []parameter
	readOnly   bool
	reach      reach
	describe   func(*facts) string
	// run returns an output, an error, or after a cancel both. It is nil for reset_sandbox.
	run func(ctx context.Context, sandbox *openSandbox, args input) (*Output, error)
	// handOver takes the place of run in a tool that hands the user something.
	handOver func(s *Set, ctx context.Context, sandbox *sable.Sandbox, args input) (*Output, error)
}

var (
	filePath = parameter{name: "path", description: "Absolute, or relative to /workspace."}
	fileUser = parameter{name: "user", optional: true, ofRoot: true}
)

// catalogue ends with reset_sandbox, which a bound set leaves out.
var catalogue = []tool{{
	name:       "execute_python",
	parameters: []parameter{{name: "code", description: "The Python code of one cell."}, timeoutParameter},
	describe: func(f *facts) string {
		return sentences(
			"Run Python in a sandbox, as a notebook cell.", f.python(),
			"Variables persist between calls, even after a timeout. The last expression's value is returned. Top-level await and `!command` work.",
			"Matplotlib figures and displayed PIL images come back as images. There is no stdin.", f.surroundings())
	},
	run: executeCell(sable.Python),
}, {
	name:       "execute_javascript",
	parameters: []parameter{{name: "code", description: "The code of one cell."}, timeoutParameter},
	describe: func(f *facts) string {
		return sentences(
			"Run JavaScript or TypeScript in a sandbox, as a notebook cell.", f.node(),
			"Variables persist between calls and may be declared again. The last expression's value is returned. Top-level await, import and require work.",
			"Await what takes long, since a cell waits only 3 seconds for its callbacks.", f.surroundings())
	},
	run: executeCell(sable.JavaScript),
}, {
	name:       "run_command",
	parameters: []parameter{{name: "command"}, timeoutParameter, {name: "background", kind: kindBoolean, optional: true}},
	describe: func(f *facts) string {
		return sentences(
			"Run Bash in a shell that lasts: its folder, variables and functions persist. Other tools ignore its cd. There is no stdin or terminal.", f.shell(),
			"Give background for a server or a long build: it runs as a job, with no time limit.", f.surroundings())
	},
	run: runCommand,
}, {
	name: "check_job",
	parameters: []parameter{
		{name: "job", kind: kindInteger},
		{name: "wait", description: "Seconds to wait for its end.", kind: kindNumber, optional: true},
		{name: "stop", kind: kindBoolean, optional: true},
	},
	reach:    sandboxOnly,
	describe: func(*facts) string { return "Read a background job's new output, wait for it, or stop it." },
	run:      checkJob,
}, {
	name: "read_file",
	parameters: []parameter{
		filePath,
		{name: "offset", description: "The first line, from 1.", kind: kindInteger, optional: true},
		{name: "limit", description: "How many lines.", kind: kindInteger, optional: true},
		fileUser,
	},
	readOnly: true,
	describe: func(f *facts) string {
		return sentences(fmt.Sprintf("Read up to %s of a text file in the sandbox, or see a PNG or JPEG.", bytesize.Format(maxFileText)), f.hiding())
	},
	run: readFile,
}, {
	name:       "write_file",
	parameters: []parameter{filePath, {name: "content"}, fileUser},
	reach:      filesOnly,
	describe: func(f *facts) string {
		return sentences("Create or replace a UTF-8 text file in the sandbox. Missing parent folders are made.", f.holding())
	},
	run: writeFile,
}, {
	name: "edit_file",
	parameters: []parameter{
		filePath, {name: "old_text"}, {name: "new_text"},
		{name: "replace_all", kind: kindBoolean, optional: true}, fileUser,
	},
	reach: filesOnly,
	describe: func(*facts) string {
		return "Replace exact text in a file in the sandbox. old_text must match once, unless replace_all is true. Line ends and encoding are kept."
	},
	run: editFile,
}, {
	name:       "list_files",
	parameters: []parameter{{name: "path", description: "The default is /workspace.", optional: true}, fileUser},
	readOnly:   true,
	describe: func(*facts) string {
		return "List one folder of the sandbox, with the size of each file."
	},
	run: listFiles,
}, {
	name:       "export_file",
	parameters: []parameter{filePath, fileUser},
	reach:      sandboxOnly, // it adds a file outside, and can change none
	describe: func(*facts) string {
		return "Give the user a copy of a file in the sandbox, which is otherwise lost with it."
	},
	handOver: (*Set).exportFile,
}, {
	name:       "expose_port",
	parameters: []parameter{{name: "port", kind: kindInteger}},
	reach:      sandboxOnly,
	describe: func(*facts) string {
		return "Get a URL at which the user's browser reaches a web server in the sandbox."
	},
	handOver: (*Set).exposePort,
}, {
	name:  "reset_sandbox",
	reach: sandboxOnly,
	describe: func(*facts) string {
		return "Destroy the sandbox and start afresh. Only the files in mounted folders are kept."
	},
}}
