package e2bserver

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
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/service"
)

const (
	// Output is gathered for this long, as Jupyter's is, so that a printed line comes as one message.
	gatherFor   = 50 * time.Millisecond
	maxGathered = 64 << 10
)

// line is ASCII. Python's client also ends a line at U+0085, and a client may decode each chunk by itself.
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
	badBody := x.read(&in)
	language, err := languageOf(in.Language)
	if err := cmp.Or(badBody, err); err != nil {
		return err
	} else if in.Language != "" && in.ContextID != "" {
		return fault.Invalidf("both a language and a context were given; give one")
	}
	b, cs := x.sandbox, &x.sandbox.contexts
	cs.lock()
	c, err := cs.find(in.ContextID, language)
	if err != nil {
		cs.mu.Unlock()
		return err
	}
	ctx, cancel := service.Until(x.ctx(), c.life)
	cs.mu.Unlock()
	defer cancel()

	// The client's timer starts with the headers, and a blank line would make it throw.
	out := x.begin("application/x-ndjson", nil, line("keepalive", object{}), 5*time.Second)
	// No timeout is sent. The client hangs up at its own, which interrupts the cell.
	cell := &api.Cell{
		Source: api.Source{Code: in.Code, Language: c.Language, Workdir: c.Cwd}, Interpreter: c.ID, Env: b.env,
		Limits: api.CallLimits{Timeout: b.Limits().Body().MaxTimeout},
	}
	result, err := c.run(ctx, b, cell, in.Env, out)
	if result != nil && result.SandboxLost || b.Err() != nil {
		return errGone()
	}
	switch {
	case result != nil:
		report(out, result)
	case x.ctx().Err() == nil && ctx.Err() != nil:
		out.send(errorLine("ContextRestarted", "the context was restarted or removed before the code ran", ""))
	default: // a stream that ends cleanly reads as a success
		out.send(errorLine("SandboxError", x.problem(err).Detail, ""))
	}
	return x.end(line("end_of_execution", object{}))
}

func (c *codeContext) run(ctx context.Context, b *sandbox, cell *api.Cell, passing map[string]string, out *stream) (*sable.Result, error) {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c.count++
	out.send(line("number_of_executions", object{"execution_count": c.count}))
	g := &gatherer{out: out}
	pieces, flush := service.Pieces(g.add)
	defer g.flush()
	defer flush()
	return b.RunWith(ctx, cell, passing, pieces)
}

// gatherer joins pieces of output that come close together.
type gatherer struct {
	out *stream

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
		g.out.send(outputLine(g.name, string(g.text)))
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
func report(out *stream, r *sable.Result) {
	for _, shown := range r.Results {
		out.send(line("result", formatsOf(shown)))
	}
	if slices.Contains(r.Truncated, "results") {
		out.send(outputLine(api.EventStderr, "sable: some results were too large, and were cut or left out\n"))
	}
	name := map[sable.Status]string{
		sable.StatusTimeout: "TimeoutError", sable.StatusCPUTime: "TimeoutError", sable.StatusOutOfMemory: "MemoryError", sable.StatusKilled: "Killed",
	}[r.Status]
	switch e := r.Error; {
	case r.Status == sable.StatusOK:
		if r.StateLost {
			out.send(outputLine(api.EventStderr, "sable: "+r.Hint+"\n"))
		}
	case name != "":
		out.send(errorLine(name, cmp.Or(r.Hint, "the code was killed by "+r.Signal), cmp.Or(e, &sable.Exception{}).Traceback))
	case e != nil && r.Hint != "":
		out.send(errorLine(e.Name, e.Value, strings.TrimSuffix(e.Traceback, "\n")+"\n"+r.Hint))
	case e != nil:
		out.send(errorLine(e.Name, e.Value, e.Traceback))
	default:
		out.send(errorLine("ExitError", fmt.Sprint("exit status ", r.ExitCode), r.Hint))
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
