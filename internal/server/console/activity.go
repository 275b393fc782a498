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
	"github.com/sable/sable/internal/server/httpx"
)

const (
	pageRows = 50
	// minPrefix keeps a search from passing over a large part of the other tenants' ids.
	minPrefix = 4
)

// row is a call, or the opening of a sandbox.
type row struct {
	render.Row
	LimitsHit []sable.Limit    `json:"limits_hit,omitempty"`
	Files     int              `json:"files,omitempty"`
	Displays  int              `json:"displays,omitempty"`
	Denied    int              `json:"denied,omitempty"`
	Isolation *sable.Isolation `json:"isolation,omitempty"` // of an opening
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
		return nil, api.InvalidRequest.Errorf("the start of the period is not before its end, so nothing can match; swap them")
	}
	page := &activity{Rows: []row{}}
	if log == nil {
		return page, nil
	}
	next, err := c.lister.Browse(log, f, at, int(min(cmp.Or(limit, pageRows), pageRows)), func(call auditlog.Call) {
		page.Rows = append(page.Rows, newRow(call))
	})
	if next != nil {
		page.Next, page.Reached = fmt.Sprintf("%d_%d", next.Time.UnixMicro(), next.Seq), next.Time
	}
	return page, err
}

func newRow(call auditlog.Call) row {
	last := call.Last()
	if last.Kind == records.KindOpened {
		var policy sable.Policy
		_ = json.Unmarshal(last.Body, &policy) // what cannot be decoded is left empty
		return row{Row: render.Row{Sandbox: last.Sandbox, Tenant: last.Tenant, Time: last.Time}, Isolation: &policy.Isolation}
	}
	r := row{Row: render.NewRow(call)}
	var end struct {
		Result struct {
			LimitsHit      []sable.Limit `json:"limits_hit"`
			Files, Results []struct{}
			Network        []struct{ Allowed bool }
		}
	}
	if call.End != nil && json.Unmarshal(call.End.Body, &end) == nil {
		r.LimitsHit, r.Files, r.Displays = end.Result.LimitsHit, len(end.Result.Files), len(end.Result.Results)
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
