package console

import (
	"context"
	"errors"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/auditlog"
)

// chainTimeout is how long an answer waits for a check, which then goes on without it.
const chainTimeout = 250 * time.Millisecond

// chain is an auditlog.Standing. The log is shared, so only an admin gets its counts and the place of a fault.
type chain struct {
	State    string           `json:"state"` // empty, checking, verified, broken or unchecked
	Whole    time.Time        `json:"whole,omitzero"`
	Current  bool             `json:"current"`
	Progress *float64         `json:"progress,omitempty"`
	Report   *auditlog.Report `json:"report,omitempty"`
	Reason   string           `json:"reason,omitempty"`
}

func (c *Console) chain(again bool) Route {
	return func(ctx context.Context, r *Request) (any, error) {
		if again && !r.Caller.Admin {
			return nil, api.Forbidden.Errorf("only an admin can have the whole log read again at once; it is read again by itself in time")
		}
		ctx, cancel := context.WithTimeout(ctx, chainTimeout)
		defer cancel()
		s := c.monitor.Standing(ctx, again)
		out := &chain{Current: s.Current, Progress: s.Progress}
		switch {
		case errors.Is(s.Err, auditlog.ErrNoLog):
			out.State = "empty"
		case errors.As(s.Err, new(*auditlog.Broken)):
			out.State, out.Reason = "broken", s.Err.Error()
		case s.Err != nil:
			out.State, out.Reason = "unchecked", s.Err.Error()
		case s.Whole.IsZero():
			out.State = "checking"
		default:
			out.State, out.Whole, out.Report = "verified", s.Whole.UTC(), &s.Report
		}
		if !r.Caller.Admin {
			out.Report, out.Reason = nil, ""
		}
		return out, nil
	}
}
