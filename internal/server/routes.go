package server

import (
	"encoding/json"
	"net/http"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/auditlog"
	"github.com/sable/sable/internal/console"
	"github.com/sable/sable/internal/metrics"
	"github.com/sable/sable/internal/service"
	"github.com/sable/sable/tools"
)

const (
	sandboxPath = "/v1/sandboxes/{id}"
	routeHealth = "GET /healthz"
	routeUpload = "PUT " + sandboxPath + "/files"
)

// isPublic reports whether a route needs no key. The console's page must load for a key to be typed into it.
func isPublic(route string) bool {
	return route == routeHealth || route == console.RoutePage || route == console.RouteFile
}

// isChatter reports whether a route is asked for too often to be worth a line in the log.
func isChatter(route string) bool {
	return route == routeHealth || route == console.RouteFile || console.Polled(route)
}

func (s *Server) addRoutes() {
	s.addSandboxRoutes()
	s.addCallRoutes()
	s.addFileRoutes()
	s.addCommandRoutes()
	s.addPortRoutes()
	s.addServerRoutes()
	s.handle("/mcp", s.serveMCP)
}

type listQuery struct {
	Tenant string `query:"tenant" doc:"For an admin: only this tenant's"`
}

type createInput struct{ Body *api.Setup }

type extendInput struct{ Body *api.Extend }

func (s *Server) addSandboxRoutes() {
	answer(s, created(s.operation("POST /v1/sandboxes", "createSandbox", "Make a sandbox")), func(x *exchange, in *createInput) (*api.Sandbox, error) {
		if in.Body == nil {
			in.Body = &api.Setup{}
		}
		box, err := s.Service.Create(x.ctx(), x.caller, in.Body)
		if err != nil {
			return nil, err
		}
		x.w.Header().Set("Location", "/v1/sandboxes/"+box.ID())
		return new(box.Describe()), nil
	})
	answer(s, s.operation("GET /v1/sandboxes", "listSandboxes", "List sandboxes"), func(x *exchange, in *listQuery) (*api.Sandboxes, error) {
		return &api.Sandboxes{Sandboxes: s.Service.Sandboxes(x.caller, in.Tenant)}, nil
	})
	answer(s, s.operation("GET "+sandboxPath, "getSandbox", "Inspect a sandbox"), func(x *exchange, _ *nothing) (*api.Sandbox, error) {
		box, err := s.Service.Sandbox(x.caller, x.r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return new(box.Describe()), nil
	})
	act(s, s.operation("DELETE "+sandboxPath, "destroySandbox", "Destroy a sandbox"), func(x *exchange, _ *nothing) error {
		return s.Service.Destroy(x.caller, x.r.PathValue("id"))
	})
	answer(s, s.operation("POST "+sandboxPath+"/extend", "extendSandbox", "Move the end of a sandbox's life"), func(x *exchange, in *extendInput) (*api.Sandbox, error) {
		if in.Body == nil {
			in.Body = &api.Extend{}
		}
		err := x.box.Extend(in.Body.Lifetime)
		return new(x.box.Describe()), err
	})
}

type toolsQuery struct {
	Format string `query:"format" enum:"openai,anthropic" default:"openai"`
}

func (s *Server) addCallRoutes() {
	answer(s, streamable(s.operation("POST /v1/run", "run", "Run a script in a fresh sandbox")), func(x *exchange, in *body[api.Run]) (*sable.Result, error) {
		return s.call(x, func(out service.Output) (*sable.Result, error) {
			return s.Service.Run(x.ctx(), x.caller, &in.Body, out)
		})
	})
	answer(s, streamable(s.operation("POST "+sandboxPath+"/run", "runCell", "Run code in the sandbox's stateful interpreter")), func(x *exchange, in *body[api.Cell]) (*sable.Result, error) {
		return s.call(x, func(out service.Output) (*sable.Result, error) { return x.box.Run(x.ctx(), &in.Body, out) })
	})
	answer(s, streamable(s.operation("POST "+sandboxPath+"/exec", "exec", "Run a command")), func(x *exchange, in *body[api.Exec]) (*sable.Result, error) {
		return s.call(x, func(out service.Output) (*sable.Result, error) { return x.box.Exec(x.ctx(), &in.Body, out) })
	})
	answer(s, s.operation("GET "+sandboxPath+"/tools", "listTools", "Describe the agent tools"), func(x *exchange, in *toolsQuery) (*api.Tools, error) {
		definitions, err := x.box.Definitions(x.ctx())
		form, list := tools.Definition.OpenAI, &api.Tools{}
		if in.Format == "anthropic" {
			form = tools.Definition.Anthropic
		}
		for _, d := range definitions {
			list.Tools = append(list.Tools, form(d))
		}
		return list, err
	})
	answer(s, s.operation("POST "+sandboxPath+"/tools", "callTool", "Run a model's tool call"), func(x *exchange, in *body[api.ToolCall]) (*api.ToolOutput, error) {
		return x.box.CallTool(x.ctx(), &in.Body)
	})
}

type auditQuery struct {
	Tenant  string `query:"tenant" doc:"For an admin: only this tenant's"`
	Sandbox string `query:"sandbox"`
	Call    string `query:"call"`
	Kind    string `query:"kind"`
	Status  string `query:"status" doc:"The records of calls that ended so, or are 'unfinished'"`
	After   int64  `query:"after" minimum:"0" maximum:"9007199254740991"`
	Limit   int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func (s *Server) addServerRoutes() {
	answer(s, s.operation("GET /v1/templates", "listTemplates", "List the templates that the caller may name"), func(x *exchange, _ *nothing) (*api.Templates, error) {
		return &api.Templates{Templates: s.Service.Templates(x.caller)}, nil
	})
	answer(s, s.operation("GET /v1/audit", "listRecords", "Read the caller's audit records"), func(x *exchange, in *auditQuery) (*api.Records, error) {
		filter := auditlog.Filter{Tenant: in.Tenant, Sandbox: in.Sandbox, Call: in.Call, Kind: in.Kind, Status: in.Status, From: in.After + 1}
		return s.Service.Records(x.ctx(), x.caller, filter, in.Limit)
	})

	health := s.operation(routeHealth, "health", "Whether the server is alive")
	health.Security = []map[string][]string{{}}
	answer(s, health, func(*exchange, *nothing) (*api.Health, error) {
		return &api.Health{Status: "ok"}, s.Service.Draining().Err()
	})
	act(s, answering("text/plain", s.operation("GET /metrics", "metrics", "Prometheus metrics")), func(x *exchange, _ *nothing) error {
		text := s.Service.Metrics.Text(x.caller.Sees)
		if x.caller.Admin {
			text = append(text, metrics.Process()...)
		}
		return send(x, "text/plain; version=0.0.4; charset=utf-8", text)
	})
	document := sync.OnceValues(func() ([]byte, error) { return json.Marshal(s.api.OpenAPI()) })
	act(s, huma.Operation{Method: http.MethodGet, Path: "/openapi.json", Hidden: true}, func(x *exchange, _ *nothing) error {
		text, err := document()
		if err != nil {
			return err
		}
		return send(x, "application/json", text)
	})
}

func send(x *exchange, mediaType string, data []byte) error {
	x.w.Header().Set("Content-Type", mediaType)
	_, err := x.w.Write(data)
	return err
}

// handle adds a route that is not in the OpenAPI document.
func (s *Server) handle(route string, serve func(*exchange) error) {
	s.mux.HandleFunc(route, func(_ http.ResponseWriter, r *http.Request) {
		x := exchangeOf(r.Context())
		if err := serve(x); err != nil {
			s.refuse(x, err)
		}
	})
}
