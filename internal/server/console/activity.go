package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/host/auditlog/render"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/server/httpx"
)

const (
	pageRows = 50
	// minPrefix keeps a search from passing over a large part of the other tenants' ids.
	minPrefix  = 4
	maxTenants = 5000
)

// row is a call, or the opening of a sandbox.
type row struct {
	render.Row
	LimitsHit []sable.Limit    `json:"limits_hit,omitempty"`
	Files     int              `json:"files,omitempty"`
	Held      int              `json:"held,omitempty"` // of those files
	Displays  int              `json:"displays,omitempty"`
	Denied    int              `json:"denied,omitempty"`
	Isolation *sable.Isolation `json:"isolation,omitempty"` // of an opening
	Owner     string           `json:"owner,omitempty"`     // of an unfinished call; see ownerOf
}

type activity struct {
	Rows []row `json:"rows"`
	// Next is absent on the last page. A page before that may be short, or empty.
	Next    string    `json:"next,omitempty"`
	Reached time.Time `json:"reached,omitzero"` // how far back the search has come
}

func (c *Console) activity(log *auditlog.Reader, r *Request) (any, error) {
	tenant, ok := r.Caller.Scope(r.Query.Get("tenant"))
	if !ok {
		return nil, errNotYours()
	}
	f := auditlog.Filter{Tenant: tenant, Status: r.Query.Get("status")}
	if r.Query.Get("of") == "sandboxes" {
		f.Kind, f.Status = records.KindOpened, ""
	}
	var at auditlog.Cursor
	limit, err := httpx.Number(r.Query, "limit", 0)
	if err = errors.Join(err, r.time("since", &f.Since), r.time("until", &f.Until), r.cursor(&at)); err != nil {
		return nil, err
	}
	if !f.Until.IsZero() && !f.Since.Before(f.Until) {
		return nil, api.InvalidRequest.Errorf("the period ends before it starts, so nothing can match; swap its ends")
	}
	page := &activity{Rows: []row{}}
	if log == nil {
		return page, nil
	}
	end, err := c.lister.Browse(log, f, at, int(min(cmp.Or(limit, pageRows), pageRows)), func(call auditlog.Call) {
		page.Rows = append(page.Rows, newRow(call))
	})
	if end != nil {
		page.Next, page.Reached = fmt.Sprintf("%d_%d", end.Time.UnixMicro(), end.Seq), end.Time
	}
	for i := 0; i < len(page.Rows) && err == nil; i++ {
		if row := &page.Rows[i]; row.Status == auditlog.Unfinished {
			row.Owner, err = ownerOfCall(log, row)
		}
	}
	return page, err
}

func ownerOfCall(log *auditlog.Reader, unfinished *row) (string, error) {
	first, err := next(log, unfinished.Sandbox, 0)
	owner := ownerOf(log, first)
	if owner != ownerGone {
		return owner, err
	}
	// It may have ended in good order since the row was read.
	now, err := log.Calls(auditlog.Filter{Call: unfinished.ID}, 0, 1)
	if len(now) == 0 || now[0].End != nil {
		return "", err
	}
	return owner, nil
}

// tenants lists those that have records, among those that the caller may see.
func (c *Console) tenants(log *auditlog.Reader, r *Request) (any, error) {
	if log == nil || !r.Caller.Admin {
		return []string{}, nil
	}
	return log.Tenants(maxTenants)
}

func newRow(call auditlog.Call) row {
	last := call.Last()
	if last.Kind == records.KindOpened {
		var policy sable.Policy
		_ = json.Unmarshal(last.Body, &policy) // what cannot be decoded is left empty
		return row{Row: render.Row{Sandbox: last.Sandbox, Tenant: last.Tenant, Time: last.Time, User: policy.User}, Isolation: &policy.Isolation}
	}
	r := row{Row: render.NewRow(call)}
	var end struct {
		Result struct {
			LimitsHit []sable.Limit `json:"limits_hit"`
			Files     []struct{ Flag string }
			Results   []struct{}
			Network   []struct{ Allowed bool }
		}
	}
	if call.End != nil && json.Unmarshal(call.End.Body, &end) == nil {
		r.LimitsHit, r.Files, r.Displays = end.Result.LimitsHit, len(end.Result.Files), len(end.Result.Results)
		for _, file := range end.Result.Files {
			if file.Flag == review.FlagHeld {
				r.Held++
			}
		}
		for _, connection := range end.Result.Network {
			if !connection.Allowed {
				r.Denied++
			}
		}
	}
	return r
}

// find returns the sandbox, or the call and its sandbox, whose id starts so.
func (c *Console) find(log *auditlog.Reader, r *Request) (any, error) {
	prefix := r.Query.Get("id")
	if len(prefix) < minPrefix {
		return nil, api.InvalidRequest.Errorf("that is too short to search for; give at least %d characters of an id", minPrefix)
	}
	tenant, ok := r.Caller.Scope("")
	if !ok || log == nil {
		return nil, errNotYours()
	}
	switch found, err := log.Matches(tenant, prefix); {
	case err != nil:
		return nil, err
	case len(found) == 0:
		return nil, errNotYours()
	case len(found) > 1:
		return nil, api.InvalidRequest.Errorf("more than one id starts so; give more of it")
	default:
		return found[0], nil
	}
}
