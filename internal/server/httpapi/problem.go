package httpapi

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpx"
	"github.com/sable/sable/internal/server/service"
)

const (
	problemType = "application/problem+json"
	// statusHungUp is what the log shows for a client that left before its answer, as nginx does.
	statusHungUp = 499
)

// explain turns the error of a request into a problem.
func (s *Server) explain(x *exchange, err error) *api.Problem {
	if cause := context.Cause(x.ctx()); errors.As(cause, new(*api.Problem)) {
		err = cause
	} else if body := x.w.body; body != nil && body.over.Load() && !errors.Is(body.err, io.EOF) {
		err = body.err // a failed read also cancels the request, which hides the cause
	} else if cause != nil && !errors.As(err, new(*api.Problem)) {
		x.cause = errors.New("the client hung up")
		return &api.Problem{Status: statusHungUp, Code: api.InvalidRequest, Detail: "the request was cancelled"}
	} else if errors.Is(err, context.Canceled) && s.Service.Draining().Err() != nil {
		err = service.ErrDraining
	}
	x.cause = err
	return httpx.Problem(x.ctx(), err)
}

// refuse answers with a problem, unless an answer has begun.
func (s *Server) refuse(x *exchange, err error) {
	if p := s.explain(x, err); x.w.status == 0 {
		writeProblem(x.w, p)
	}
}

func writeProblem(w http.ResponseWriter, p *api.Problem) {
	if p.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(p.RetryAfter))
	}
	if p.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	httpx.Send(w, p.Status, problemType, append(marshal(p), '\n'))
}

// marshal is for types that cannot fail.
func marshal(value any) []byte {
	line, _ := api.Marshal(value)
	return line
}

// problem is what huma answers with when a request does not match its schema.
type problem struct{ api.Problem }

func (p *problem) GetStatus() int            { return p.Status }
func (p *problem) ContentType(string) string { return problemType }

func newProblem(_ int, message string, causes ...error) huma.StatusError {
	return &problem{*api.InvalidRequest.Errorf("%s; GET /openapi.json describes what this route takes", cmp.Or(api.ListFaults(causes), message))}
}
