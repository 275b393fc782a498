package e2bapi

import (
	"errors"
	"net/http"
	"strconv"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpx"
)

// dialect is how a route spells its errors.
type dialect int

const (
	jsonErrors    dialect = iota // {"code": 404, "message": "..."}
	connectErrors                // {"code": "not_found", "message": "..."}
	textErrors
)

// codeDeadline is the end of the time that the client gave a stream.
const codeDeadline api.Code = "deadline_exceeded"

func errDeadline(detail string) error {
	return &api.Problem{Code: codeDeadline, Status: http.StatusGatewayTimeout, Detail: detail}
}

func unsupported(what, remedy string) *api.Problem {
	return api.Unsupported.Errorf("Sable does not support %s; %s (see docs/reference/e2b.md)", what, remedy)
}

// errGone answers a request to a sandbox that does not run. The SDKs look for the status and for "was not found".
func errGone() *api.Problem {
	return &api.Problem{Code: api.SandboxLost, Status: http.StatusBadGateway, Detail: "the sandbox was not found: " +
		"it is paused, was killed, or reached its timeout or its template's idle_timeout; connect to it, or create another"}
}

// problem is err as E2B would have it.
func (x *exchange) problem(err error) api.Problem {
	p := *x.Explain(err)
	switch ended := p.Code == api.SandboxLost || p.Code == api.SandboxNotFound; {
	case x.target.id != "" || x.sandbox != nil:
		if ended || errors.Is(err, sable.ErrPaused) {
			return *errGone()
		}
	case ended:
		p.Status = http.StatusNotFound
	}
	if p.Code == api.DiskFull {
		p.Status = http.StatusInsufficientStorage
	}
	return p
}

func (x *exchange) fail(err error) {
	x.stopStream()
	p := x.problem(err)
	gone := p.Status == http.StatusBadGateway
	switch {
	case x.Answered() && (gone || x.dialect != connectErrors):
		// A cut connection makes the SDK ask whether the sandbox runs, and a part of an answer must not look like the whole.
		panic(http.ErrAbortHandler)
	case x.dialect == connectErrors && x.isStreaming() && !gone && (x.Answered() || p.Status != http.StatusUnauthorized):
		code, _ := connectCode(&p)
		last := frame(endOfStream, marshal(object{"error": object{"code": code, "message": p.Detail}}))
		httpx.Send(x.w, http.StatusOK, streamType, last) // only the frame is sent if the answer has begun
		return
	case p.RetryAfter > 0:
		x.w.Header().Set("Retry-After", strconv.Itoa(p.RetryAfter))
	}
	switch {
	case gone || x.dialect == jsonErrors:
		_ = x.reply(p.Status, object{"code": p.Status, "message": p.Detail})
	case x.dialect == connectErrors:
		code, status := connectCode(&p)
		_ = x.reply(status, object{"code": code, "message": p.Detail})
	default:
		httpx.Send(x.w, p.Status, "text/plain; charset=utf-8", []byte(p.Detail))
	}
}

// connectCode returns the Connect protocol's name for a problem, and the status that goes with that.
func connectCode(p *api.Problem) (string, int) {
	switch p.Status {
	case http.StatusUnauthorized:
		return "unauthenticated", p.Status
	case http.StatusForbidden:
		return "permission_denied", p.Status
	case http.StatusNotFound:
		return "not_found", p.Status
	case http.StatusConflict:
		return "already_exists", p.Status
	case http.StatusTooManyRequests, http.StatusInsufficientStorage:
		return "resource_exhausted", http.StatusTooManyRequests
	case http.StatusInternalServerError:
		return "internal", p.Status
	case http.StatusServiceUnavailable:
		return "unavailable", p.Status
	case http.StatusGatewayTimeout:
		return "deadline_exceeded", p.Status
	}
	return "invalid_argument", http.StatusBadRequest
}
