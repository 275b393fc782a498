// Package api holds the bodies of Sable's HTTP API, for the server and its
// clients. The tags make the OpenAPI document, and docs/reference/routes.md.
package api

import (
	"bytes"
	"encoding/json"
	"io"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
)

// Quantity is a size, a count or a time, spelled as its flag takes it: "256m",
// "5s". In JSON it may also be a bare number: bytes, a count or seconds.
type Quantity string

// UnmarshalJSON takes a string or a number.
func (q *Quantity) UnmarshalJSON(data []byte) error {
	var number json.Number
	if len(data) > 0 && data[0] != '"' && json.Unmarshal(data, &number) == nil {
		*q = Quantity(number)
		return nil
	}
	return json.Unmarshal(data, (*string)(q))
}

// CallLimits bound one call.
type CallLimits struct {
	Timeout Quantity `json:"timeout,omitempty" doc:"Wall time for a call, up to the template's max_timeout"`
	CPUTime Quantity `json:"cpu_time,omitempty" doc:"CPU time for a call"`
}

// Limits narrow a template's. In an answer they are the limits in force.
type Limits struct {
	Memory      Quantity `json:"memory,omitempty"`
	CPUs        Quantity `json:"cpus,omitempty"`
	PidsLimit   Quantity `json:"pids_limit,omitempty"`
	Ulimit      Quantity `json:"ulimit,omitempty" doc:"nofile=N"`
	Disk        Quantity `json:"disk,omitempty"`
	OutputLimit Quantity `json:"output_limit,omitempty"`
	CallLimits
	MaxTimeout  Quantity `json:"max_timeout,omitempty" doc:"The most that a call's timeout may be raised to"`
	IdleTimeout Quantity `json:"idle_timeout,omitempty" doc:"The sandbox ends after this long with no request"`
	Lifetime    Quantity `json:"lifetime,omitempty" doc:"The sandbox ends this long after it was made, unless it is extended"`
	MaxLifetime Quantity `json:"max_lifetime,omitempty" doc:"No extension reaches further than this from its creation"`
}

// File is written before any code runs. It has Content or ContentBase64.
type File struct {
	Path          string `json:"path" minLength:"1"`
	Content       string `json:"content,omitempty"`
	ContentBase64 []byte `json:"content_base64,omitempty"`
}

// Setup describes a new sandbox. It is the body of POST /v1/sandboxes.
type Setup struct {
	Template     string            `json:"template,omitempty" doc:"By default 'default', or the tenant's only template"`
	Limits       Limits            `json:"limits,omitzero" required:"false"`
	AllowHosts   []string          `json:"allow_hosts,omitzero" required:"false" doc:"Rules within the template's; [] means no network"`
	Env          map[string]string `json:"env,omitempty"`
	Files        []File            `json:"files,omitempty"`
	Labels       map[string]string `json:"labels,omitempty" doc:"The caller's own notes"`
	User         string            `json:"user,omitempty" maxLength:"256" doc:"USER[:GROUP]; any but 'user' needs a writable root"`
	WritableRoot *bool             `json:"writable_root,omitempty" doc:"false turns the template's off"`
	// Options and HostEnv are refused by all but a private server. Options are for config.Options.Decode.
	Options map[string]json.RawMessage `json:"options,omitempty" hidden:"true"`
	HostEnv map[string]string          `json:"host_env,omitempty" hidden:"true"`
}

// Input is a call's standard input. It has Stdin or StdinBase64.
type Input struct {
	Stdin       string `json:"stdin,omitempty"`
	StdinBase64 []byte `json:"stdin_base64,omitempty"`
}

// Bytes returns the input, from whichever field has it.
func (in Input) Bytes() ([]byte, error) {
	switch {
	case len(in.StdinBase64) == 0:
		return []byte(in.Stdin), nil
	case in.Stdin != "":
		return nil, errdefs.Invalidf("both stdin and stdin_base64 were given; give one")
	}
	return in.StdinBase64, nil
}

// Reader returns the input as sable.Options takes it, so nil if it is empty.
func (in Input) Reader() (io.Reader, error) {
	data, err := in.Bytes()
	if len(data) == 0 {
		return nil, err
	}
	return bytes.NewReader(data), nil
}

// Source is code to run.
type Source struct {
	Code     string         `json:"code" example:"print(2 + 2)"`
	Language sable.Language `json:"language,omitempty" enum:"python,javascript,typescript,bash"`
	Args     []string       `json:"args,omitempty" doc:"A script's arguments"`
	Input
	Workdir string   `json:"workdir,omitempty"`
	Collect []string `json:"collect,omitempty" doc:"Globs of changed files whose content the result carries"`
}

// ToCode returns the source as the library takes it.
func (s *Source) ToCode() (sable.Code, error) {
	stdin, err := s.Reader()
	options := sable.Options{Stdin: stdin, Dir: s.Workdir, Collect: s.Collect}
	return sable.Code{Source: s.Code, Language: s.Language, Args: s.Args, Rich: true, Options: options}, err
}

// Run is the body of POST /v1/run.
type Run struct {
	Source
	Setup
}

// Cell is the body of POST /v1/sandboxes/{id}/run.
type Cell struct {
	Source
	Script      bool              `json:"script,omitempty" doc:"Run in a new process, with no state; implied by stdin or args"`
	Interpreter string            `json:"interpreter,omitempty" maxLength:"64" doc:"Tells apart several interpreters of one language"`
	User        string            `json:"user,omitempty" maxLength:"256" doc:"In place of the sandbox's; each has interpreters of their own"`
	Env         map[string]string `json:"env,omitempty"`
	Files       []File            `json:"files,omitempty"`
	Limits      CallLimits        `json:"limits,omitzero" required:"false"`
}

// Exec is the body of POST /v1/sandboxes/{id}/exec. It has Command or Argv.
type Exec struct {
	Command string   `json:"command,omitempty" doc:"A shell line" example:"ls -l"`
	Argv    []string `json:"argv,omitempty" doc:"A program and its arguments, which no shell sees"`
	Input
	User    string            `json:"user,omitempty" maxLength:"256" doc:"In place of the sandbox's"`
	Workdir string            `json:"workdir,omitempty"`
	Collect []string          `json:"collect,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	Files   []File            `json:"files,omitempty"`
	Limits  CallLimits        `json:"limits,omitzero" required:"false"`
}

// Start is the body of POST /v1/sandboxes/{id}/commands.
type Start struct {
	Exec
	Terminal *TerminalSize `json:"terminal,omitempty"`
}

// TerminalSize is in characters.
type TerminalSize struct {
	Rows uint16 `json:"rows" minimum:"1" maximum:"65535"`
	Cols uint16 `json:"cols" minimum:"1" maximum:"65535"`
}

// Sandbox describes a sandbox that is alive.
type Sandbox struct {
	ID         string            `json:"id"`
	Tenant     string            `json:"tenant"`
	Template   string            `json:"template"`
	State      string            `json:"state" doc:"running or paused"`
	CreatedAt  time.Time         `json:"created_at"`
	UsedAt     time.Time         `json:"used_at"`
	ExpiresAt  *time.Time        `json:"expires_at" doc:"The end of its lifetime; null if it has none"`
	Limits     Limits            `json:"limits"`
	Isolation  sable.Isolation   `json:"isolation"`
	Labels     map[string]string `json:"labels"`
	AllowHosts []string          `json:"allow_hosts" doc:"The rules in force, with presets spelled out"`

	WritableRoot bool   `json:"writable_root"`
	User         string `json:"user" doc:"Who runs the calls that name nobody"`
	Workdir      string `json:"workdir" doc:"Where calls start, and relative paths lie"`
}

// Sandboxes is a list, oldest first.
type Sandboxes struct {
	Sandboxes []Sandbox `json:"sandboxes"`
}

// SandboxUsage is what all the code in a sandbox uses.
type SandboxUsage struct {
	CPUMillis float64 `json:"cpu_ms" doc:"Since the sandbox was made"`
	Memory    int64   `json:"memory_bytes"`
	Disk      int64   `json:"disk_bytes" doc:"Of its scratch space"`
}

// Extend is the body of POST /v1/sandboxes/{id}/extend.
type Extend struct {
	Lifetime Quantity `json:"lifetime,omitempty" doc:"From now; by default as long as the template allows"`
}

// Network is the body of PUT /v1/sandboxes/{id}/network.
type Network struct {
	AllowHosts []string `json:"allow_hosts" nullable:"false" doc:"Rules within the template's; [] means no network"`
}

// Command describes a background command.
type Command struct {
	ID        string        `json:"id"`
	Command   string        `json:"command" doc:"The start of its command line"`
	StartedAt time.Time     `json:"started_at"`
	Running   bool          `json:"running"`
	Stdout    string        `json:"stdout" doc:"The latest output; empty in a list"`
	Stderr    string        `json:"stderr"`
	Truncated []string      `json:"truncated,omitempty" doc:"Those of stdout and stderr whose start is no longer kept"`
	Result    *sable.Result `json:"result,omitempty" doc:"Once it has ended; absent in a list"`
}

// Commands is a list, oldest first.
type Commands struct {
	Commands []Command `json:"commands"`
}

// Feed is the body of POST /v1/sandboxes/{id}/commands/{command}/stdin.
type Feed struct {
	Input
	Close bool `json:"close,omitempty" doc:"Then give end-of-file"`
}

// Signal is the body of POST /v1/sandboxes/{id}/commands/{command}/signal.
type Signal struct {
	Signal string `json:"signal" maxLength:"16" example:"SIGTERM"`
}

// Expose is the body of POST /v1/sandboxes/{id}/ports.
type Expose struct {
	Port int `json:"port" minimum:"1" maximum:"65535"`
}

// Port is a URL that reaches a port of a sandbox. Whoever has the URL can use it.
type Port struct {
	Port    int    `json:"port"`
	URL     string `json:"url"`
	Token   string `json:"token"`
	PathURL string `json:"path_url,omitempty" doc:"The same port beneath a path, for a client that cannot resolve the name in url"`
}

// Tools holds tool definitions in the form that was asked for.
type Tools struct {
	Tools []json.RawMessage `json:"tools"`
}

// ToolCall is the body of POST /v1/sandboxes/{id}/tools.
type ToolCall struct {
	Name      string          `json:"name" example:"execute_python"`
	Arguments json.RawMessage `json:"arguments,omitempty" doc:"An object, or a string that holds one"`
}

// ToolOutput is what to tell the model.
type ToolOutput struct {
	Text    string        `json:"text"`
	Images  []Image       `json:"images"`
	IsError bool          `json:"is_error"`
	Result  *sable.Result `json:"result,omitempty"`
	URL     string        `json:"url,omitempty" doc:"Of the file or the port that the tool has handed to the user"`
}

// Image is a PNG or a JPEG.
type Image struct {
	MIMEType string `json:"mime_type"`
	Data     []byte `json:"data_base64"`
}

// Template is what a tenant may know of one.
type Template struct {
	Name       string   `json:"name"`
	Backend    string   `json:"backend"`
	Isolation  string   `json:"isolation,omitempty"`
	Image      string   `json:"image,omitempty"`
	Limits     Limits   `json:"limits"`
	AllowHosts []string `json:"allow_hosts"`

	WritableRoot bool   `json:"writable_root"`
	User         string `json:"user,omitempty"`
}

// Templates is a list, by name.
type Templates struct {
	Templates []Template `json:"templates"`
}

// Record is a record of the audit log. docs/reference/audit.md describes the bodies.
type Record struct {
	Seq     int64           `json:"seq"`
	Time    time.Time       `json:"time"`
	Kind    string          `json:"kind"`
	Tenant  string          `json:"tenant"`
	Sandbox string          `json:"sandbox,omitempty"`
	Call    string          `json:"call,omitempty"`
	Status  string          `json:"status,omitempty"`
	Body    json.RawMessage `json:"body"`
	Data    []byte          `json:"data_base64,omitempty"`
}

// Records is a page of the audit log, oldest first.
type Records struct {
	Records []Record `json:"records"`
	Next    *int64   `json:"next" doc:"Pass it as 'after' for the next page; null on the last"`
}

// Health is the answer of GET /healthz.
type Health struct {
	Status string `json:"status"`
}

// Private is the one line that `sable serve --private` prints on stdout.
type Private struct {
	URL string `json:"url"`
	Key string `json:"key"`
}

// The events of a stream.
const (
	EventStarted = "started" // Command; the first event of one that is attached
	EventStdout  = "stdout"  // Chunk
	EventStderr  = "stderr"  // Chunk
	EventGap     = "gap"     // Gap; output of a background command that its reader missed
	EventChange  = "change"  // Change; in a watch
	EventResult  = "result"  // sable.Result; the last event
	EventError   = "error"   // Problem; the last event
)

// Gap stands for output that was no longer kept when its reader came to it.
type Gap struct {
	Events int64 `json:"events"` // how many stdout and stderr events
}

// Chunk is a piece of output. It splits no character.
type Chunk struct {
	Text string `json:"text"`
	// Raw holds the true bytes if they are not valid UTF-8.
	Raw []byte `json:"base64,omitempty"`
}
