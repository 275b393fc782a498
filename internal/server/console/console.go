// Package console is the web page that shows the audit log and live sandboxes,
// with the routes that only it calls. Package httpapi puts both behind its
// guards. docs/reference/console.md describes the page; the routes may change in any release.
package console

import (
	"context"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/server/service"
)

// Console is safe for concurrent use.
type Console struct {
	service *service.Service
	logOnly bool
	monitor *auditlog.Monitor
	lister  auditlog.Lister
	trials  trials
}

// New returns a console, which the caller must Close. With logOnly it is for the log's owner: it offers
// no live sandboxes and runs nothing, and it shows the changes to host folders.
func New(svc *service.Service, logOnly bool) (*Console, error) {
	dir, err := auditlog.Dir()
	return &Console{service: svc, logOnly: logOnly, monitor: auditlog.NewMonitor(dir)}, err
}

// Close ends the check of the log.
func (c *Console) Close() { c.monitor.Close() }

// Route returns what is to be sent as JSON.
type Route func(context.Context, *Request) (any, error)

const (
	routeChain = "GET /console/chain"
	routeLive  = "GET /console/live"
	routeTrial = "GET /console/try"
)

// Routes are by their patterns for an http.ServeMux.
func (c *Console) Routes() map[string]Route {
	routes := map[string]Route{
		"GET /console/session":  c.session,
		"GET /console/activity": c.reading(c.activity),
		"GET /console/tenants":  c.reading(c.tenants),
		"GET /console/find":     c.reading(c.find),
		"GET /console/timeline": c.reading(c.timeline),
		"GET /console/diff":     c.reading(c.diff),
		routeChain:              c.chain(false),
		"POST /console/chain":   c.chain(true),
		routeLive:               c.live,
	}
	if c.logOnly {
		routes["GET /console/changes"] = c.listChanges
		routes["GET /console/changes/of"] = c.reading(c.changesOf)
		routes["GET /console/changes/diff"] = c.reading(c.changeDiff)
	} else {
		routes["POST /console/try"] = c.startTrial
		routes[routeTrial] = c.awaitTrial
		routes["DELETE /console/try"] = c.stopTrial
	}
	return routes
}

// Polled reports whether an open page calls the route again and again.
func Polled(route string) bool {
	return route == routeChain || route == routeLive || route == routeTrial
}

func (c *Console) session(_ context.Context, r *Request) (any, error) {
	return map[string]any{"tenant": r.Caller.Tenant, "admin": r.Caller.Admin, "log_only": c.logOnly, "recording": c.logOnly || c.service.Recording()}, nil
}

// reading makes a route that reads the log. Its Reader is nil while there is no log.
func (c *Console) reading(read func(*auditlog.Reader, *Request) (any, error)) Route {
	return func(ctx context.Context, r *Request) (out any, err error) {
		if _, ok := r.Caller.Scope(""); !ok {
			return nil, errNotYours()
		}
		err = c.service.ReadLog(ctx, r.Caller, func(log *auditlog.Reader) (err error) {
			out, err = read(log, r)
			return err
		})
		return out, err
	}
}

// errNotYours is the same whether there is none or it is another tenant's.
func errNotYours() error {
	return api.NotFound.Errorf("the audit log has nothing of yours by that name; it may be mistyped or pruned, or have run with `--no-audit`")
}
