// Package console is the web page that shows the audit log and live sandboxes,
// with the routes that only it calls. Package server puts both behind its
// guards. docs/console.md describes the page; the routes may change in any release.
package console

import (
	"context"
	"errors"
	"net/url"
	"strconv"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/auditlog"
	"github.com/sable/sable/internal/service"
)

// Console is safe for concurrent use.
type Console struct {
	service *service.Service
	logOnly bool
	dir     string
	monitor *auditlog.Monitor
	lister  auditlog.Lister
}

// New returns a console, which the caller must Close. With logOnly it offers no live sandboxes.
func New(svc *service.Service, logOnly bool) (*Console, error) {
	dir, err := auditlog.Dir()
	return &Console{service: svc, logOnly: logOnly, dir: dir, monitor: auditlog.NewMonitor(dir)}, err
}

// Close ends the check of the log.
func (c *Console) Close() { c.monitor.Close() }

// Request is one whose key has been checked.
type Request struct {
	Caller service.Caller
	Query  url.Values
}

// Route returns what is to be sent as JSON.
type Route func(context.Context, *Request) (any, error)

const (
	routeChain = "GET /console/chain"
	routeLive  = "GET /console/live"
)

// Routes are by their patterns for an http.ServeMux.
func (c *Console) Routes() map[string]Route {
	return map[string]Route{
		"GET /console/session":  c.session,
		"GET /console/activity": c.reading(c.activity),
		"GET /console/find":     c.reading(c.find),
		"GET /console/timeline": c.reading(c.timeline),
		"GET /console/diff":     c.reading(c.diff),
		routeChain:              c.chain(false),
		"POST /console/chain":   c.chain(true),
		routeLive:               c.live,
	}
}

// Polled reports whether an open page calls the route again and again.
func Polled(route string) bool { return route == routeChain || route == routeLive }

func (c *Console) session(_ context.Context, r *Request) (any, error) {
	return map[string]any{"tenant": r.Caller.Tenant, "admin": r.Caller.Admin, "log_only": c.logOnly}, nil
}

// reading makes a route that reads the log. Its Reader is nil while there is no log.
func (c *Console) reading(read func(*auditlog.Reader, *Request) (any, error)) Route {
	return func(ctx context.Context, r *Request) (any, error) {
		if !r.Caller.Admin && r.Caller.Tenant == "" { // to a filter, that would mean everyone
			return nil, errNotYours()
		}
		paced, err := c.service.Pace(ctx, r.Caller)
		if err != nil {
			return nil, err
		}
		defer paced()
		log, err := auditlog.OpenReader(c.dir)
		if err == nil {
			defer log.Close()
		} else if !errors.Is(err, auditlog.ErrNoLog) {
			return nil, err
		}
		return read(log, r)
	}
}

// errNotYours is the same whether there is none or it is another tenant's.
func errNotYours() error {
	return api.NotFound.Errorf("the audit log has nothing of yours by that name; it may be mistyped, pruned, or not recorded")
}

// scope is the tenant whose records alone the caller may see, or "" for all.
func (r *Request) scope() string {
	if r.Caller.Admin {
		return ""
	}
	return r.Caller.Tenant
}

// number is 0 if the parameter is absent.
func (r *Request) number(name string) (int64, error) {
	text := r.Query.Get(name)
	if text == "" {
		return 0, nil
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 0 {
		return 0, api.InvalidRequest.Errorf("%s is not a whole number; give one, or leave it out", name)
	}
	return n, nil
}
