package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/service"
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
		err = service.ErrDraining()
	}
	x.cause = err
	return service.Problem(err)
}

// refuse answers with a problem, unless an answer has begun.
func (s *Server) refuse(x *exchange, err error) {
	if p := s.explain(x, err); x.w.status == 0 {
		writeProblem(x.w, p)
	}
}

func writeProblem(w http.ResponseWriter, p *api.Problem) {
	w.Header().Set("Content-Type", problemType)
	if p.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(p.RetryAfter))
	}
	if p.Status == http.StatusUnauthorized {
		w.Header().Set("WWW-Authenticate", "Bearer")
	}
	w.WriteHeader(p.Status)
	_, _ = w.Write(append(marshal(p), '\n'))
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
	return &problem{*api.InvalidRequest.Errorf("%s; GET /openapi.json describes what this route takes", cmp.Or(listFaults(causes), message))}
}

// listFaults words the first few causes of a failed validation, in an order that is the same each time.
func listFaults(causes []error) string {
	var faults []string
	for _, cause := range causes {
		if detail, ok := errors.AsType[*huma.ErrorDetail](cause); ok { // its own text would repeat the whole value
			faults = append(faults, strings.TrimPrefix(inert.Line(detail.Location, 100)+": "+inert.Line(detail.Message, 200), ": "))
		} else if cause != nil {
			faults = append(faults, inert.Line(cause.Error(), 200))
		}
	}
	slices.Sort(faults)
	return strings.Join(faults[:min(len(faults), 5)], "; ")
}
