package service

import (
	"context"
	"encoding/json"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/tools"
)

// Tools are the agent tools of one tenant, whose calls wait for its turn as all others do.
type Tools struct {
	*tools.Set
	service *Service
	tenant  *tenant
}

func (s *Service) newTools(set *tools.Set, owner *tenant) *Tools {
	t := &Tools{set, s, owner}
	set.Expose = t.expose
	if s.operator == nil { // a private server's user is on this machine
		set.Export = t.export
	}
	return t
}

// Call is tools.Set.Call, in the tenant's turn.
func (t *Tools) Call(ctx context.Context, name string, arguments json.RawMessage) (*tools.Output, error) {
	if client, ok := ctx.Value(clientKey{}).(*Client); ok {
		var done func()
		ctx, done = client.call(ctx)
		defer done()
	}
	endTurn, err := t.service.takeTurn(ctx, t.tenant)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	return t.Set.Call(ctx, name, arguments)
}

// Definitions is tools.Set.Definitions, in the tenant's turn, since it may start a sandbox.
func (t *Tools) Definitions(ctx context.Context) ([]tools.Definition, error) {
	endTurn, err := t.service.takeTurn(ctx, t.tenant)
	if err != nil {
		return nil, err
	}
	defer endTurn()
	return t.Set.Definitions(ctx)
}

// NewTools returns agent tools on this sandbox.
func (sb *Sandbox) NewTools() *Tools { return sb.service.newTools(tools.Bind(sb.sandbox), sb.tenant) }

// Definitions describes those tools.
func (sb *Sandbox) Definitions(ctx context.Context) (_ []tools.Definition, err error) {
	select {
	case sb.describe <- struct{}{}:
		defer func() { <-sb.describe }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if sb.outdated.Swap(false) || sb.definitions == nil {
		sb.definitions, err = sb.Tools.Set.Definitions(ctx)
	}
	return sb.definitions, err
}

type keyIDKey struct{}

// WithKey notes the ID of the key behind a request, for Tools that serve all of a tenant's keys.
func WithKey(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, keyIDKey{}, id)
}

// Tools returns agent tools that make their own sandboxes from a template, within
// the tenant's quota. Those are idle only by a Client's requests, so the caller must close the set.
func (s *Service) Tools(tenant, template string) *Tools {
	set := tools.From(func(ctx context.Context) (*sable.Sandbox, func() error, error) {
		c := Caller{Tenant: tenant}
		c.Key, _ = ctx.Value(keyIDKey{}).(string)
		sb, _, err := s.create(ctx, c, &config.Request{Template: template}, hasTurn)
		if err != nil {
			return nil, nil, err
		}
		if client, ok := ctx.Value(clientKey{}).(*Client); ok {
			client.adopt(sb)
		}
		return sb.sandbox, func() error {
			return sb.destroy(endedBy(c, reasonDestroyed, "the sandbox was destroyed by the reset or the end of its tool session"))
		}, nil
	})
	return s.newTools(set, s.tenant(tenant))
}
