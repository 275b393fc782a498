package httpx

import (
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/server/service"
)

// DescribeSandbox returns a sandbox as /v1 and the console show it.
func DescribeSandbox(sb *service.Sandbox) api.Sandbox {
	used, expires := sb.Times()
	d := api.Sandbox{
		ID: sb.ID(), Tenant: sb.Tenant(), Template: sb.Template, State: sb.State(), CreatedAt: sb.Created.UTC(), UsedAt: used.UTC(),
		Limits: sb.Limits.Body(), Isolation: sb.Isolation(), Labels: sb.Labels, AllowHosts: sb.AllowHosts(),
		WritableRoot: sb.WritableRoot(), User: sb.User(), Workdir: sb.WorkDir(),
	}
	if !expires.IsZero() {
		d.ExpiresAt = new(expires.UTC())
	}
	return d
}

// DescribeRecord returns an audit record as /v1 and the console show it.
func DescribeRecord(r *auditlog.Record) api.Record {
	return api.Record{Seq: r.Seq, Time: r.Time, Kind: r.Kind, Tenant: r.Tenant, Sandbox: r.Sandbox, Call: r.Call, Status: r.Status, Body: r.Body, Data: r.Data}
}
