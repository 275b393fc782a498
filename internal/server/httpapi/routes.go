package httpapi

import (
	"cmp"
	"encoding/json"
	"net/http"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/server/console"
	"github.com/sable/sable/internal/server/httpx"
)

const (
	sandboxPath = "/v1/sandboxes/{id}"
	routeHealth = "GET /healthz"
	routeUpload = "PUT " + sandboxPath + "/files"
)

// isPublic reports whether a route needs no key. The console's page must load for a key to be typed into it.
func isPublic(route string) bool {
	return route == routeHealth || route == routeExport || route == console.RoutePage || route == console.RouteFile
}

// isPolled reports whether a route is asked for too often to be worth a line in the log.
func isPolled(route string) bool {
	return route == routeHealth || route == console.RouteFile || console.Polled(route)
}

func (s *Server) addRoutes() {
	s.addSandboxRoutes()
	s.addCallRoutes()
	s.addFileRoutes()
	s.addCommandRoutes()
	s.addPortRoutes()
	s.addServerRoutes()
	s.handle(routeExport, s.serveExport)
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
		request, err := config.ParseRequest(in.Body)
		if err != nil {
			return nil, err
		}
		sandbox, err := s.Service.Create(x.ctx(), x.caller, request)
		if err != nil {
			return nil, err
		}
		x.w.Header().Set("Location", "/v1/sandboxes/"+sandbox.ID())
		return new(httpx.DescribeSandbox(sandbox)), nil
	})
	answer(s, s.operation("GET /v1/sandboxes", "listSandboxes", "List sandboxes. The oldest comes first."), func(x *exchange, in *listQuery) (*api.Sandboxes, error) {
		list := []api.Sandbox{}
		for _, sandbox := range s.Service.Sandboxes(x.caller) {
			if in.Tenant == "" || in.Tenant == sandbox.Tenant() {
				list = append(list, httpx.DescribeSandbox(sandbox))
			}
		}
		return &api.Sandboxes{Sandboxes: list}, nil
	})
	answer(s, s.operation("GET "+sandboxPath, "getSandbox", "Inspect a sandbox. This does not count as a use."), func(x *exchange, _ *nothing) (*api.Sandbox, error) {
		sandbox, err := s.Service.Sandbox(x.caller, x.r.PathValue("id"))
		if err != nil {
			return nil, err
		}
		return new(httpx.DescribeSandbox(sandbox)), nil
	})
	act(s, s.operation("DELETE "+sandboxPath, "destroySandbox", "Destroy a sandbox. It answers once nothing of the sandbox is left."), func(x *exchange, _ *nothing) error {
		return s.Service.Destroy(x.caller, x.r.PathValue("id"))
	})
	answer(s, s.operation("POST "+sandboxPath+"/extend", "extendSandbox", "Move the end of a sandbox's life"), func(x *exchange, in *extendInput) (*api.Sandbox, error) {
		if in.Body == nil {
			in.Body = &api.Extend{}
		}
		asked, err := config.ParseLimits(api.Limits{Lifetime: in.Body.Lifetime})
		if err != nil {
			return nil, err
		}
		err = x.sandbox.Extend(x.caller, asked.Lifetime)
		return new(httpx.DescribeSandbox(x.sandbox)), err
	})
	answer(s, s.operation("PUT "+sandboxPath+"/network", "setNetwork", "Replace the rules of a sandbox's network"), func(x *exchange, in *body[api.Network]) (*api.Sandbox, error) {
		err := x.sandbox.SetAllowHosts(x.ctx(), x.caller, in.Body.AllowHosts)
		return new(httpx.DescribeSandbox(x.sandbox)), err
	})
	answer(s, s.operation("POST "+sandboxPath+"/pause", "pauseSandbox", "Stop all the code where it is. It succeeds if the sandbox is paused already."), func(x *exchange, _ *nothing) (*api.Sandbox, error) {
		_, err := x.sandbox.Pause(x.ctx())
		return new(httpx.DescribeSandbox(x.sandbox)), err
	})
	answer(s, s.operation("POST "+sandboxPath+"/resume", "resumeSandbox", "Let paused code go on. It succeeds if the sandbox is running already."), func(x *exchange, _ *nothing) (*api.Sandbox, error) {
		_, err := x.sandbox.Resume(x.ctx(), 0)
		return new(httpx.DescribeSandbox(x.sandbox)), err
	})
	answer(s, s.operation("GET "+sandboxPath+"/usage", "getUsage", "Measure what the code uses"), func(x *exchange, _ *nothing) (*api.SandboxUsage, error) {
		usage, err := x.sandbox.Usage(x.ctx())
		return &api.SandboxUsage{CPUMillis: usage.CPU.Seconds() * 1000, Memory: usage.Memory, Disk: usage.Disk}, err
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

type healthQuery struct {
	Live bool `query:"live" doc:"Ask only whether the server is alive, as a probe that restarts it should"`
}

func (s *Server) addServerRoutes() {
	answer(s, s.operation("GET /v1/templates", "listTemplates", "List the templates that the caller may name"), func(x *exchange, _ *nothing) (*api.Templates, error) {
		list := []api.Template{}
		for _, t := range s.Service.Templates(x.caller) {
			list = append(list, api.Template{
				Name: t.Template, Backend: cmp.Or(t.BackendName, "auto"), Isolation: string(t.Spec.Isolation), Image: t.Spec.Image,
				Limits: t.Limits.Body(), AllowHosts: append([]string{}, t.Spec.Network.AllowHosts...), WritableRoot: t.Spec.WritableRoot, User: t.Spec.User,
			})
		}
		return &api.Templates{Templates: list}, nil
	})
	answer(s, s.operation("GET /v1/audit", "listRecords", "Read the caller's audit records"), func(x *exchange, in *auditQuery) (*api.Records, error) {
		filter := auditlog.Filter{Tenant: in.Tenant, Sandbox: in.Sandbox, Call: in.Call, Kind: in.Kind, Status: in.Status, From: in.After + 1}
		records, more, err := s.Service.Records(x.ctx(), x.caller, filter, in.Limit)
		page := &api.Records{Records: make([]api.Record, len(records))}
		for i := range records {
			page.Records[i] = httpx.DescribeRecord(&records[i])
		}
		if more {
			page.Next = &records[len(records)-1].Seq
		}
		return page, err
	})

	health := s.operation(routeHealth, "health", "Whether the server can serve every tenant. It needs no key, and answers 503 while the server's disk is nearly full.")
	health.Security = []map[string][]string{{}}
	answer(s, health, func(_ *exchange, in *healthQuery) (*api.Health, error) {
		if err := s.Service.Draining().Err(); err != nil || in.Live {
			return &api.Health{Status: "ok"}, err
		}
		return &api.Health{Status: "ok"}, s.Service.Health()
	})
	act(s, answering("text/plain", s.operation("GET /metrics", "metrics", "Prometheus metrics. A tenant's key sees only its own series.")), func(x *exchange, _ *nothing) error {
		s.Service.Metrics.Handler(x.caller.Sees).ServeHTTP(x.w, x.r)
		return nil
	})
	s.handle("GET /openapi.json", func(x *exchange) error { return sendJSON(x, s.api.OpenAPI()) })
}

func sendJSON(x *exchange, value any) error {
	body, err := json.Marshal(value)
	if err == nil {
		httpx.Send(x.w, http.StatusOK, "application/json", body)
	}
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
