package e2bapi

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/server/service"
)

const (
	// Output is gathered for this long, as Jupyter's is, so that a printed line comes as one message.
	gatherFor   = 50 * time.Millisecond
	maxGathered = 64 << 10
)

// line returns a message as one line of JSON, in ASCII. Python's client also ends a line at U+0085, and a client may decode each chunk by itself.
func line(kind string, fields object) []byte {
	fields["type"] = kind
	text := string(marshal(fields))
	out := make([]byte, 0, len(text)+1)
	for _, r := range text {
		if r < utf8.RuneSelf {
			out = append(out, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return append(out, '\n')
}

func execute(x *exchange) error {
	var in struct {
		Code, Language string
		ContextID      string            `json:"context_id"`
		Env            map[string]string `json:"env_vars"`
	}
	if err := x.read(&in); err != nil {
		return err
	}
	language, err := languageOf(in.Language)
	if err != nil {
		return err
	} else if in.Language != "" && in.ContextID != "" {
		return errdefs.Invalidf("both a language and a context were given; give one")
	}
	sb, cs := x.sandbox, &x.sandbox.contexts
	cs.mu.Lock()
	c, err := x.findContext(in.ContextID, language)
	if err != nil {
		cs.mu.Unlock()
		return err
	}
	ctx, cancel := service.Until(x.ctx(), c.life)
	cs.mu.Unlock()
	defer cancel()

	// The client's timer starts with the headers, and a blank line would make it throw.
	x.begin("application/x-ndjson", nil, line("keepalive", object{}), 5*time.Second)
	// No timeout is sent. The client hangs up at its own, which interrupts the cell.
	cell := sable.Code{
		Source: in.Code, Language: c.Language, Rich: true, Interpreter: c.ID, CellEnv: in.Env,
		Options: sable.Options{Dir: c.Cwd, User: c.user.name, Env: sb.envOf(c.user), Timeout: sb.Limits.MaxTimeout},
	}
	result, err := c.run(ctx, x, cell)
	if result != nil && result.SandboxLost || sb.Err() != nil {
		return errGone()
	}
	switch {
	case result != nil:
		report(x, result)
	case x.ctx().Err() == nil && ctx.Err() != nil:
		x.send(errorLine("ContextRestarted", "the context was restarted or removed before the code ran", ""))
	default: // a stream that ends cleanly reads as a success
		x.send(errorLine("SandboxError", x.problem(err).Detail, ""))
	}
	return x.end(line("end_of_execution", object{}))
}

func (c *codeContext) run(ctx context.Context, x *exchange, cell sable.Code) (*sable.Result, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c.count++
	x.send(line("number_of_executions", object{"execution_count": c.count}))
	g := &gatherer{x: x}
	flush := service.SplitOutput(&cell.Options, g.add)
	defer g.flush()
	defer flush()
	return x.sandbox.RunCell(ctx, cell, nil)
}

// gatherer joins chunks of output that come close together.
type gatherer struct {
	x *exchange

	mu   sync.Mutex
	name string
	text []byte
}

func (g *gatherer) add(name string, data []byte) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if name != g.name || len(g.text) >= maxGathered {
		g.send()
	}
	if len(g.text) == 0 {
		time.AfterFunc(gatherFor, g.flush)
	}
	g.name, g.text = name, append(g.text, data...)
	return nil
}

func (g *gatherer) flush() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.send()
}

func (g *gatherer) send() {
	if len(g.text) > 0 {
		g.x.send(outputLine(g.name, string(g.text)))
		g.text = g.text[:0]
	}
}

func outputLine(name, text string) []byte {
	return line(name, object{"text": text, "timestamp": time.Now().UnixNano()})
}

func errorLine(name, value, traceback string) []byte {
	return line("error", object{"name": name, "value": value, "traceback": traceback})
}

// report sends a cell's values and its error. E2B has no field for a hint, so that goes where a model will read it.
func report(x *exchange, r *sable.Result) {
	reportEarlier(x, r)
	for _, shown := range r.Results {
		x.send(line("result", formatsOf(shown)))
	}
	if slices.Contains(r.Truncated, "results") {
		x.send(outputLine(service.Stderr, "sable: some results were cut or left out, being too large, too many or impossible to format\n"))
	}
	if slices.Contains(r.Truncated, "error") {
		x.send(outputLine(service.Stderr, "sable: the error was too large, and its middle was cut\n"))
	}
	name := map[sable.Status]string{
		sable.StatusTimeout: "TimeoutError", sable.StatusCPUTime: "TimeoutError", sable.StatusOutOfMemory: "MemoryError", sable.StatusKilled: "Killed",
	}[r.Status]
	switch e := r.Error; {
	case r.Status == sable.StatusOK:
		if r.StateLost {
			x.send(outputLine(service.Stderr, "sable: "+r.Hint+"\n"))
		}
	case name != "":
		x.send(errorLine(name, cmp.Or(r.Hint, "the code was killed by "+r.Signal), cmp.Or(e, &sable.Exception{}).Traceback))
	case e != nil && r.Hint != "":
		x.send(errorLine(e.Name, e.Value, strings.TrimSuffix(e.Traceback, "\n")+"\n"+r.Hint))
	case e != nil:
		x.send(errorLine(e.Name, e.Value, e.Traceback))
	default:
		x.send(errorLine("ExitError", fmt.Sprint("exit status ", r.ExitCode), r.Hint))
	}
}

// reportEarlier sends what was written outside any call. E2B has no field for that, so its text goes to stderr.
func reportEarlier(x *exchange, r *sable.Result) {
	e := r.Earlier
	if e == nil {
		return
	}
	if text := e.Text(); text != "" {
		x.send(outputLine(service.Stderr, text))
	}
	for _, shown := range e.Results {
		shown.Main = false
		x.send(line("result", formatsOf(shown)))
	}
	if slices.Contains(r.Truncated, "earlier") {
		x.send(outputLine(service.Stderr, "sable: a part of the earlier output was cut\n"))
	}
}

func formatsOf(shown sable.Display) object {
	fields := map[string]string{
		"text/plain": "text", "text/html": "html", "text/markdown": "markdown", "text/latex": "latex", "image/svg+xml": "svg",
		"image/png": "png", "image/jpeg": "jpeg", "application/pdf": "pdf", "application/json": "json", "application/javascript": "javascript",
		"e2b/data": "data", "e2b/chart": "chart",
	}
	out, extra := object{"is_main_result": shown.Main}, object{}
	for mime, value := range shown.Data {
		if field := fields[mime]; field != "" {
			out[field] = value
		} else {
			extra[mime], out["extra"] = value, extra
		}
	}
	// E2B shows a string without its quotes.
	var text string
	if json.Unmarshal(shown.Data["text/plain"], &text) == nil && len(text) >= 2 && strings.ContainsAny(text[:1], `'"`) && text[0] == text[len(text)-1] {
		out["text"] = text[1 : len(text)-1]
	}
	return out
}
