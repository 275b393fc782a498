package sable

import "encoding/json"

// Result is what one call did. Its JSON form is the same for the CLI, HTTP,
// MCP and the audit log. Lists are never nil. Enumerations may gain values.
type Result struct {
	ID        string `json:"id"`
	SandboxID string `json:"sandbox_id"`
	Status    Status `json:"status"`
	// ExitCode is the program's own; 124 out of wall or CPU time; 137 out of
	// memory; 126, 127 and 128 plus a signal's number as in a shell; 125 if the
	// program succeeded but not all its changes reached a copied folder.
	ExitCode int    `json:"exit_code"`
	Signal   string `json:"signal,omitempty"`

	// Output past the limit keeps its head and tail, with the cut marked.
	// Invalid UTF-8 becomes U+FFFD, and the Raw field then has the true bytes.
	Stdout      string `json:"stdout"`
	Stderr      string `json:"stderr"`
	StdoutRaw   []byte `json:"stdout_base64,omitempty"`
	StderrRaw   []byte `json:"stderr_base64,omitempty"`
	StdoutBytes int64  `json:"stdout_bytes"`
	StderrBytes int64  `json:"stderr_bytes"`

	LimitsHit []Limit    `json:"limits_hit"`
	Error     *Exception `json:"error,omitempty"`
	Results   []Display  `json:"results"`
	// Earlier is nil unless something was written outside any call since the previous result.
	Earlier *Earlier `json:"earlier,omitempty"`
	// StateLost says that the interpreter's variables are gone, and SandboxLost
	// that the whole sandbox is.
	StateLost   bool `json:"state_lost"`
	SandboxLost bool `json:"sandbox_lost"`
	// Truncated holds the JSON name of each field that was cut.
	Truncated []string `json:"truncated"`
	// Files is the net difference that the call made to the workspace and the
	// writable mounts. Folders are left out, but for a new .git.
	Files []FileChange `json:"files"`
	// FileSummary has the true counts, since Files has at most 1,000 entries. It is nil if nothing changed.
	FileSummary *FileSummary `json:"file_summary,omitempty"`
	// Network holds the distinct decisions made while the call ran, whichever
	// process of the sandbox asked.
	Network   []Connection `json:"network"`
	Usage     Usage        `json:"usage"`
	Isolation Isolation    `json:"isolation"`
	// Hint is one sentence that tells a model what stopped it and what to try.
	Hint string `json:"hint,omitempty"`
	// Cause is for programs what Hint is for a model. It is empty unless one of its values applies.
	Cause Cause `json:"cause,omitempty"`
}

// Cause says why a call failed, where its status and exit code cannot.
type Cause string

// The causes.
const (
	CauseNotExecuted    Cause = "not_executed"     // the exit code 126 or 127 is Sable's, and no program ran
	CauseLimit          Cause = "limit"            // it ran into a limit other than the output's, or its error suggests so
	CauseHostMemory     Cause = "host_memory"      // the machine ran out of memory, and the sandbox was within its limit
	CausePortNotAllowed Cause = "port_not_allowed" // it seems to have dialled an allowed host on another port
	CauseNoTypeScript   Cause = "no_typescript"    // neither Node nor a package could compile the TypeScript
	CauseScriptDeps     Cause = "script_deps"      // the script's inline dependencies were not installed
	CauseNotRoot        Cause = "not_root"         // it tried what only root, or an image with a package manager, can do
	CauseNoPackage      Cause = "no_package"       // apt lacks a package, and has no network to fetch it from
	CauseHidden         Cause = "hidden"           // a file that it did not find has a hidden name
	CauseLineEnds       Cause = "line_ends"        // a shell seems to have read a script with CRLF
)

// Status is how a call ended.
type Status string

// The statuses.
const (
	StatusOK          Status = "ok"
	StatusError       Status = "error"
	StatusTimeout     Status = "timeout"
	StatusCPUTime     Status = "cpu_time"
	StatusOutOfMemory Status = "out_of_memory"
	StatusKilled      Status = "killed" // by a signal, a cancel or the disk limit
)

// Limit names a limit that a call ran into.
type Limit string

// The limits.
const (
	LimitMemory  Limit = "memory"
	LimitPids    Limit = "pids"
	LimitDisk    Limit = "disk"
	LimitOutput  Limit = "output"
	LimitTimeout Limit = "timeout"
	LimitCPUTime Limit = "cpu_time"
)

// Exception is the uncaught error that ended Python or JavaScript code.
type Exception struct {
	Name      string `json:"name"`
	Value     string `json:"value"`
	Traceback string `json:"traceback"`
}

// Display is a value that the code showed, as a notebook would.
type Display struct {
	// Main marks the value of a cell's last expression.
	Main bool `json:"main"`
	// Data holds a JSON value for each MIME type. An image is a base64 string.
	Data map[string]json.RawMessage `json:"data"`
}

// FileChange is a file or link that was created, modified or deleted.
type FileChange struct {
	Path   string `json:"path"`
	Change string `json:"change"` // "created", "modified" or "deleted"
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256,omitempty"` // of a regular file that still exists
	Link   string `json:"link,omitempty"`   // a symbolic link's target
	// Flag marks what needs care on the host. "held" waits in `sable changes`, "git" does
	// so until it is applied by name, and "private" stays in the sandbox; the code
	// sees its own version of each. "outward_link" is a link that points
	// out of its mount. Where a folder is copied rather than mounted, "conflict"
	// means that the host changed the file too and its version was kept, and
	// "not_copied" that the two sides differ for another reason. A result with
	// either flag is never a success, and its Hint says where the change waits.
	Flag string `json:"flag,omitempty"`
	// Content is not nil if the file was collected.
	Content []byte `json:"content_base64,omitzero"`
}

// Connection is a decision on the code's attempt to reach a host.
type Connection struct {
	Host    string `json:"host"`
	Port    *int   `json:"port"` // nil when only the name was looked up
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason"`
}

// Usage is what a call took. A figure that could not be measured is nil.
type Usage struct {
	WallMS          float64  `json:"wall_ms"`
	CPUMS           *float64 `json:"cpu_ms"`
	PeakMemoryBytes *int64   `json:"peak_memory_bytes"`
}

// Isolation describes what really separates a sandbox from the host.
type Isolation struct {
	Backend  string     `json:"backend"`
	Level    Level      `json:"level"`
	Image    string     `json:"image"`
	Weakened []Weakness `json:"weakened"`
}

// Weakness is a guard that is held by a weaker means than the kernel's, or not at all.
type Weakness struct {
	Guard  string `json:"guard"`
	HeldBy string `json:"held_by"`
	Detail string `json:"detail"`
}
