package e2bapi

import (
	"strings"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/server/httpx"
)

const (
	accessHeader  = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"
)

// admitKey guards the control plane.
func (x *exchange) admitKey() error {
	if err := httpx.CheckOrigin(x.r); err != nil {
		return err
	}
	key := x.r.Header.Get("X-Api-Key")
	if key == "" {
		return api.Unauthorized.Errorf("there is no key; set E2B_API_KEY to one from `sable key create`")
	}
	return x.enter(key)
}

// admitToken guards a sandbox's daemon and its interpreter.
func (x *exchange) admitToken() error {
	if err := httpx.CheckOrigin(x.r); err != nil {
		return err
	}
	path, access, traffic := x.r.URL.Path, x.r.Header.Get(accessHeader), ""
	if x.target.port == interpreterPort && strings.HasPrefix(path, contextsPath) { // for which the SDKs send no other
		traffic = x.r.Header.Get(trafficHeader)
	}
	if path == filesPath && x.target.port != interpreterPort && (access == "" || x.target.id == "") {
		return x.admitSignature()
	}
	sb := x.server.lookUp(x.target.id)
	g, ok := sb.find(func(g grant) bool { return equal(g.access, access) || equal(g.traffic, traffic) })
	switch {
	case ok:
		return x.admitGrant(sb, g)
	// A token starts with its sandbox's ID, so the answer need not depend on whether that exists.
	case path == healthPath, strings.HasPrefix(access, x.target.id), strings.HasPrefix(traffic, x.target.id):
		return errGone()
	}
	return api.Unauthorized.Errorf("the sandbox's access token is missing or wrong; get it with Sandbox.connect()")
}

// admitVisitor guards a port. Visitors are counted apart from the tenant's requests, and may come from any origin.
func (x *exchange) admitVisitor() error {
	sb, h := x.server.lookUp(x.target.id), x.r.Header
	g, ok := sb.find(func(g grant) bool {
		return equal(g.traffic, h.Get(trafficHeader)) || equal(g.access, h.Get(accessHeader)) || equal(g.label, x.target.secret) && sb.public
	})
	switch {
	case ok:
		if _, err := x.Authenticate(g.key); err != nil {
			return err
		}
	case strings.HasPrefix(h.Get(trafficHeader), x.target.id):
		return errGone()
	default:
		return api.Forbidden.Errorf("the sandbox has ended, or its ports are not public; use the name that get_host gives, and send its traffic access token in %s", trafficHeader)
	}
	x.sandbox = sb
	return nil
}

func (x *exchange) admitGrant(sb *sandbox, g grant) error {
	if err := x.enter(g.key); err != nil {
		return err
	}
	x.sandbox = sb
	if x.r.URL.Path == healthPath {
		return nil
	}
	x.undo = append(x.undo, sb.Use())
	if err := x.wake(); err != nil {
		return err
	}
	user, _, _ := x.r.BasicAuth()
	if x.r.URL.Path == filesPath { // a signature covers only this one
		user = x.r.URL.Query().Get("username")
	}
	return x.become(user)
}

// enter checks a key, and counts the request against its tenant.
func (x *exchange) enter(key string) (err error) {
	if x.caller, err = x.Authenticate(key); err != nil {
		return err
	}
	leave, err := x.server.service.Enter(x.caller)
	if err == nil {
		x.key, x.undo = key, append(x.undo, leave)
	}
	return err
}
