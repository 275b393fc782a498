// Package console is the web page that shows the audit log and live sandboxes,
// with the routes that only it calls. Package httpapi puts both behind its
// guards. docs/reference/console.md describes the page; the routes may change in any release.
//
// The page is plain JavaScript modules in web, with no build step, and loads nothing from elsewhere. sable audit ui
// starts no browser, because other users could read the key in its arguments. The whole log is verified at the first
// visit, and again after a rest 50 times as long as that took. A page is read through an index, so only two filters
// grow with the log: a tenant together with a status, and the first search for unfinished calls.
//
// These keep it safe, each against one threat:
//
//   - Other users and other sites: Every answer that holds data needs a key, on loopback too, and Host and Origin are
//     checked. The page cannot be framed.
//   - A stolen key: It is kept in session storage and sent as a header, and a new tab gets it from an open one. There
//     is no cookie, which other ports of the host would get. A revoked key signs the page out.
//   - Other tenants: Their ids answer as those that do not exist. Tenants share one chain, so a tenant learns its
//     verdict, and from the numbers of its own records how many others there are.
//   - Text from a sandbox: It is only ever a text node. Control characters and direction overrides are spelled out, and
//     file names in commands are quoted.
//   - HTML and SVG: HTML is cut down to text, tables, styles and embedded pictures, in a frame with an empty sandbox
//     attribute, so an interactive chart shows only as its source. SVG is drawn to pixels.
//   - A mistake in the page: The content security policy allows only the page's own scripts, data: pictures and
//     requests to its own server. With Trusted Types, only the code that fills those frames can parse markup.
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
