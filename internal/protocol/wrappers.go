package protocol

// WrapperFolder is where in BackendConfig.Runtime the wrappers are.
const WrapperFolder = "bin"

// Wrappers asks for the shell scripts that come before Python's and npm's programs on the code's PATH, so that pip and npm
// can install over a read-only environment.
type Wrappers struct {
	Path        Text // on which to look for the programs
	Python      Text // the interpreter, by name or by path; empty for no wrappers of Python's
	Hooks       Text // what they keep on PYTHONPATH
	NodeModules Text // an npm layer; empty for no wrapper of npm
}
