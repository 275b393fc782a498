package render

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
)

// Printer writes records as a timeline.
type Printer struct {
	page
	running map[string]*running // by call; "" is the output outside any
	last    [2]string           // the call and the stream that the open quote belongs to
	sides   map[side]*auditlog.Record
}

// running is a call whose result has not been printed.
type running struct {
	terminal bool
	offsets  map[string]int64
}

// NewPrinter returns a Printer, which must be finished or flushed.
func NewPrinter(w io.Writer) *Printer {
	return &Printer{page: page{out: bufio.NewWriter(w)}, running: map[string]*running{}, sides: map[side]*auditlog.Record{}}
}

// Print adds a record. One of a kind that it does not know is shown as JSON.
func (p *Printer) Print(r *auditlog.Record) error {
	if r.Kind != records.KindStream {
		p.last = [2]string{}
	}
	switch r.Kind {
	case records.KindOpened:
		decode(p, r, p.opened)
	case records.KindCall:
		decode(p, r, p.call)
	case records.KindStream:
		decode(p, r, p.stream)
	case records.KindEarlier:
		decode(p, r, p.earlier)
	case records.KindSignal:
		decode(p, r, func(r *auditlog.Record, s records.Signal) { p.heading(r, "signal %s to %s", s.Signal, r.Call) })
	case records.KindContent:
		decode(p, r, p.content)
	case records.KindFiles:
		decode(p, r, p.files)
	case records.KindCommits:
		decode(p, r, p.commits)
	case records.KindTransfer:
		decode(p, r, p.transfer)
	case records.KindNetwork:
		decode(p, r, p.network)
	case records.KindRules:
		decode(p, r, p.rules)
	case records.KindPaused, records.KindResumed:
		p.heading(r, "%s", r.Kind)
	case records.KindResult:
		decode(p, r, p.result)
	case records.KindClosed:
		decode(p, r, p.closed)
	case records.KindReview:
		decode(p, r, p.review)
	default:
		p.raw(r)
	}
	_, err := p.out.Write(nil) // returns an earlier write's error
	return err
}

// Finish names the calls that have no result, and writes what is buffered.
func (p *Printer) Finish() error {
	for _, id := range slices.Sorted(maps.Keys(p.running)) {
		if id != "" {
			p.line("", "call %s is unfinished: it is still running, or its owner died", []any{id})
		}
	}
	return p.Flush()
}

// Flush writes what is buffered.
func (p *Printer) Flush() error {
	p.endQuote()
	return p.out.Flush()
}

func decode[T any](p *Printer, r *auditlog.Record, show func(*auditlog.Record, T)) {
	var body T
	if json.Unmarshal(r.Body, &body) != nil {
		p.raw(r)
		return
	}
	show(r, body)
}

func (p *Printer) raw(r *auditlog.Record) { p.heading(r, "%s %s", r.Kind, r.Body) }

// optional adds a detail if there is a value for it.
func (p *Printer) optional(name string, values ...string) {
	if text := strings.Join(values, ", "); text != "" {
		p.detail("%s: %s", name, text)
	}
}

// exact prefers the true bytes of a text that JSON could not hold.
func exact(text string, raw []byte) string { return cmp.Or(string(raw), text) }

func (p *Printer) opened(r *auditlog.Record, policy sable.Policy) {
	isolation, l := policy.Isolation, policy.Limits
	p.heading(r, "opened sandbox %s", r.Sandbox)
	p.optional("tenant", r.Tenant)
	p.detail("back end: %s, %s isolation, image %s", isolation.Backend, isolation.Level, isolation.Image)
	p.detail("limits: memory %s, disk %s, cpus %g, pids %d, open files %d", bytesize.Format(l.Memory), bytesize.Format(l.Disk), l.CPUs, l.Pids, l.OpenFiles)
	for _, weak := range isolation.Weakened {
		p.detail("weakened: %s is held by %s (%s)", weak.Guard, weak.HeldBy, weak.Detail)
	}
	for _, m := range policy.Mounts {
		p.detail("mount: %s at %s, %s", m.Host, m.Guest, map[bool]string{true: "writable", false: "read-only"}[m.Writable])
	}
	if len(policy.Mounts) > 0 {
		p.optional("hidden", policy.Hide...)
	}
	if policy.WritableRoot {
		p.detail("root: writable, with the user %s", policy.User)
	}
	p.optional("working directory", policy.WorkDir)
	p.optional("python", policy.Python)
	p.optional("toolchains", policy.Toolchains...)
	p.optional("pip packages", policy.Packages.Pip...)
	p.optional("npm packages", policy.Packages.NPM...)
	p.optional("layers", policy.Layers...)
	p.optional("environment", policy.EnvNames...)
	if n := policy.Network; len(n.AllowHosts)+len(n.MaxHosts) > 0 {
		traffic := "unlimited"
		if n.MaxTraffic >= 0 {
			traffic = bytesize.Format(n.MaxTraffic)
		}
		p.optional("allowed hosts", n.AllowHosts...)
		p.optional("may be allowed", n.MaxHosts...)
		p.optional("added hosts", n.AddHosts...)
		p.optional("secrets", n.Secrets...)
		p.detail("network caps: connections %d, traffic %s", n.MaxConnections, traffic)
	}

	// A part of the policy, or a limit, that has no line of its own is still shown.
	var rest, limits map[string]json.RawMessage
	_ = json.Unmarshal(r.Body, &rest)
	_ = json.Unmarshal(rest["limits"], &limits)
	maps.Copy(rest, limits)
	for _, name := range slices.Sorted(maps.Keys(rest)) {
		shown := slices.Contains([]string{
			"isolation", "limits", "mounts", "hide", "python", "env_names", "network", "packages", "layers", "owner", "writable_root", "user", "workdir",
			"memory_bytes", "disk_bytes", "cpus", "pids", "open_files",
			"timeout_ns", "max_timeout_ns", "cpu_time_ns", "output_bytes", // these are each call's
		}, name)
		if value := string(rest[name]); !shown && !slices.Contains([]string{"null", "false", "[]", "{}"}, value) {
			p.detail("%s: %s", name, value)
		}
	}
}

func (p *Printer) call(r *auditlog.Record, c records.Call) {
	p.running[r.Call] = &running{terminal: c.Terminal, offsets: map[string]int64{}}
	what := strings.TrimSpace(string(c.Language) + " " + c.Kind)
	if c.Terminal {
		what += " on a terminal"
	}
	p.heading(r, "call %s: %s", r.Call, what)
	for i, arg := range c.ArgvRaw[:min(len(c.ArgvRaw), len(c.Argv))] {
		c.Argv[i] = string(arg)
	}
	p.optional("argv", quote(c.Argv))
	p.optional("file", c.File)
	p.optional("interpreter", c.Interpreter)
	p.optional("user", c.User)
	p.optional("directory", c.Dir)
	p.optional("environment", c.EnvNames...)
	if c.Timeout > 0 {
		p.detail("timeout: %s", c.Timeout)
	}
	if c.CPUTime > 0 {
		p.detail("cpu time: %s", c.CPUTime)
	}
	p.quote(r.Data)
}

func (p *Printer) stream(r *auditlog.Record, s records.Stream) {
	call := p.running[r.Call]
	if call == nil { // its start was pruned, or it is no call
		call = &running{offsets: map[string]int64{}}
		p.running[r.Call] = call
	}
	if this := [2]string{r.Call, s.Stream}; this != p.last {
		p.last = this
		switch {
		case r.Call == "":
			p.heading(r, "%s outside any call", s.Stream)
		case len(p.running) > 1:
			p.heading(r, "%s of %s", s.Stream, r.Call)
		default:
			p.heading(r, "%s", s.Stream)
		}
	}
	if gap := s.Offset - call.offsets[s.Stream]; gap > 0 {
		p.detail("(%d bytes were not kept)", gap)
	}
	call.offsets[s.Stream], p.crlf = s.Offset+int64(len(r.Data)), call.terminal
	p.quote(r.Data)
}

func (p *Printer) transfer(r *auditlog.Record, t records.Transfer) {
	switch path := exact(t.Path, t.PathRaw); {
	case t.Op == "dial":
		p.heading(r, "dial port %d", t.Port)
	case t.Op == "move", t.Op == "link":
		p.heading(r, "%s %s to %s", t.Op, path, exact(t.To, t.ToRaw))
	case t.SHA256 == "":
		p.heading(r, "%s %s", t.Op, path)
	default:
		p.heading(r, "%s %s (%s, sha256 %s)", t.Op, path, bytesize.Format(t.Size), t.SHA256)
	}
	p.optional("user", t.User)
	p.optional("failed", t.Error)
	p.diff("", &records.File{FileChange: sable.FileChange{Path: exact(t.Path, t.PathRaw), SHA256: t.SHA256}, NotKept: t.NotKept})
}

func (p *Printer) network(r *auditlog.Record, c sable.Connection) {
	verdict, target := "denied", "a look-up of "+c.Host
	if c.Allowed {
		verdict = "allowed"
	}
	if c.Port != nil {
		target = fmt.Sprintf("%s port %d", c.Host, *c.Port)
	}
	p.heading(r, "network: %s %s (%s)", verdict, target, c.Reason)
}

func (p *Printer) rules(r *auditlog.Record, c sable.NetworkChange) {
	p.heading(r, "allowed hosts are now: %s", cmp.Or(strings.Join(c.AllowHosts, ", "), "none"))
	if c.Key != "" {
		p.detail("by key: %s, of %s", c.Key, c.KeyTenant)
	}
}

func (p *Printer) result(r *auditlog.Record, end records.Result) {
	delete(p.running, r.Call)
	result := end.Result
	if result == nil {
		p.heading(r, "result of %s: %s", r.Call, r.Status)
		result = &sable.Result{}
	} else {
		p.heading(r, "result of %s: %s, exit %d, %s", r.Call, r.Status, result.ExitCode, duration(result.Usage.WallMS))
	}
	p.optional("cause", end.Error)
	p.optional("signal", result.Signal)
	if e := result.Error; e != nil {
		p.detail("error: %s: %s", e.Name, e.Value)
	}
	for _, limit := range result.LimitsHit {
		p.detail("limit hit: %s", limit)
	}
	p.displays(r.Call, result.Results)
	p.fileSummary(result)
	// The streams' own records have more than the result repeats, and each says what it lacks.
	p.optional("cut", slices.DeleteFunc(result.Truncated, func(field string) bool { return field == "stdout" || field == "stderr" || field == "earlier" })...)
	p.cutStreams(end.Streams)
	p.optional("hint", result.Hint)
}

func (p *Printer) earlier(r *auditlog.Record, e records.Earlier) {
	delete(p.running, "")
	if len(e.Results) > 0 {
		p.heading(r, "displayed outside any call")
		p.displays(r.Sandbox, e.Results)
	}
	p.cutStreams(e.Streams)
}

func (p *Printer) cutStreams(streams map[string]records.Sum) {
	for _, name := range slices.Sorted(maps.Keys(streams)) {
		if sum := streams[name]; sum.Kept < sum.Bytes {
			p.detail("%s: %d of %d bytes kept, sha256 of all %s", name, sum.Kept, sum.Bytes, sum.SHA256)
		}
	}
}

func (p *Printer) closed(r *auditlog.Record, c records.Closed) {
	p.heading(r, "closed sandbox %s", r.Sandbox)
	if c.Reason != "" && c.Reason != sable.ReasonClosed {
		p.detail("reason: %s (%s)", c.Reason, c.Detail)
	}
	if c.Key != "" {
		p.detail("by key: %s, of %s", c.Key, c.KeyTenant)
	}
	p.optional("cause", c.Error)
}
