package httpapi

import (
	"context"
	"net/http"
	"reflect"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/sable/sable/internal/api"
)

var configureHuma = sync.OnceFunc(func() { huma.NewError = newProblem })

func newAPI(mux *http.ServeMux) huma.API {
	configureHuma()
	config := huma.DefaultConfig("Sable", "1")
	config.Info.Description = "Runs untrusted code in throwaway sandboxes. A program that fails or hits a limit is a result, not an error."
	config.OpenAPIPath, config.DocsPath, config.SchemasPath, config.CreateHooks = "", "", "", nil
	config.Components.Schemas = api.NewRegistry()
	config.Components.SecuritySchemes = map[string]*huma.SecurityScheme{"key": {Type: "http", Scheme: "bearer"}}
	config.Security = []map[string][]string{{"key": {}}}
	return humago.New(mux, config)
}

// operation describes a route, given as "METHOD /path". If the path has an
// {id}, that sandbox is found first, so that no answer depends on more than
// whether it is the caller's. The first sentence of text is the route's summary.
func (s *Server) operation(route, id, text string) huma.Operation {
	summary, description, _ := strings.Cut(text, ". ")
	method, path, _ := strings.Cut(route, " ")
	op := huma.Operation{
		Method: method, Path: path, OperationID: id, Summary: summary, Description: description,
		MaxBodyBytes: -1, BodyReadTimeout: -1, // readJSON has seen to both
		Responses: map[string]*huma.Response{"default": {Description: "An error", Content: map[string]*huma.MediaType{
			problemType: {Schema: s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[problem](), true, "")},
		}}},
	}
	for part := range strings.SplitSeq(path, "/") {
		if name, ok := strings.CutPrefix(strings.TrimSuffix(part, "}"), "{"); ok {
			op.Parameters = append(op.Parameters, &huma.Param{Name: name, In: "path", Required: true, Schema: &huma.Schema{Type: huma.TypeString, MinLength: new(1)}})
		}
	}
	if strings.HasPrefix(path, sandboxPath+"/") {
		op.Middlewares = huma.Middlewares{s.useSandbox}
	}
	return op
}

// useSandbox finds the route's sandbox, and its command if it names one. The sandbox is not idle meanwhile.
func (s *Server) useSandbox(ctx huma.Context, next func(huma.Context)) {
	x := exchangeOf(ctx.Context())
	var err error
	if x.sandbox, err = s.Service.Sandbox(x.caller, ctx.Param("id")); err != nil {
		s.refuse(x, err)
		return
	}
	defer x.sandbox.Use()()
	if id := ctx.Param("command"); id != "" {
		if x.command, err = x.sandbox.Command(id); err != nil {
			s.refuse(x, err)
			return
		}
	}
	next(ctx)
}

func created(op huma.Operation) huma.Operation {
	op.DefaultStatus = http.StatusCreated
	return op
}

// answering says that a route's 200 may have a body that is not JSON.
func answering(mediaType string, op huma.Operation) huma.Operation {
	op.DefaultStatus = http.StatusOK
	schema := &huma.Schema{Type: huma.TypeString}
	if mediaType == eventStreamType {
		schema = eventSchema()
	}
	op.Responses["200"] = &huma.Response{Description: "OK", Content: map[string]*huma.MediaType{mediaType: {Schema: schema}}}
	return op
}

// eventSchema describes each event of a stream.
func eventSchema() *huma.Schema {
	return &huma.Schema{Type: huma.TypeObject, Required: []string{"event", "data"}, Properties: map[string]*huma.Schema{
		"event": {Type: huma.TypeString, Examples: []any{api.EventStarted, api.EventStdout, api.EventStderr, api.EventGap, api.EventChange, api.EventResult, api.EventError}},
		"data":  {Type: huma.TypeString, Description: "One line of JSON: a Command, {text, base64?} for output, {events} for a gap, {path, change, entry?} for a change, a Result or a Problem"},
		"id":    {Type: huma.TypeString, Description: "On a background command's output, for Last-Event-ID"},
	}}
}

// streamable says that a route answers with an event stream if it is asked to.
func streamable(op huma.Operation) huma.Operation {
	op = answering(eventStreamType, op)
	op.Responses["200"].Content["application/json"] = &huma.MediaType{}
	return op
}

// body is the input or the output of a route that has only a body.
type body[T any] struct{ Body T }

// nothing is the input of a route that has none beyond its path.
type nothing struct{}

// answer adds a route that answers with JSON, or has answered by itself if it returns nil.
func answer[In, Out any](s *Server, op huma.Operation, handle func(*exchange, *In) (*Out, error)) {
	huma.Register(s.api, op, func(ctx context.Context, in *In) (*body[*Out], error) {
		x := exchangeOf(ctx)
		out, err := handle(x, in)
		if err != nil {
			s.refuse(x, err)
		} else if out != nil {
			return &body[*Out]{out}, nil
		}
		return nil, nil
	})
}

// act adds a route that answers 204, or by itself.
func act[In any](s *Server, op huma.Operation, handle func(*exchange, *In) error) {
	huma.Register(s.api, op, func(ctx context.Context, in *In) (*nothing, error) {
		x := exchangeOf(ctx)
		if err := handle(x, in); err != nil {
			s.refuse(x, err)
		}
		return nil, nil
	})
}
