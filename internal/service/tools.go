package service

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/tools"
)

// Tools are the agent tools of one tenant, whose calls wait for its turn as all others do.
type Tools struct {
	*tools.Set
	service *Service
	tenant  *tenant
}

// turnKey is the key, in a tool call's context, of the func that gives up its turn.
type turnKey struct{}

// Call is tools.Set.Call, in the tenant's turn.
func (t *Tools) Call(ctx context.Context, name string, arguments json.RawMessage) (*tools.Output, error) {
	paced, err := t.service.pace(ctx, t.tenant)
	if err != nil {
		return nil, err
	}
	defer paced()
	return t.Set.Call(context.WithValue(ctx, turnKey{}, paced), name, arguments)
}

// Tools returns the agent tools on this sandbox.
func (b *Box) Tools() *Tools { return &Tools{tools.Bind(b.sandbox), b.service, b.tenant} }

// Definitions describes those tools.
func (b *Box) Definitions(ctx context.Context) (_ []tools.Definition, err error) {
	select {
	case b.describe <- struct{}{}:
		defer func() { <-b.describe }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if b.definitions == nil {
		b.definitions, err = b.tools.Definitions(ctx)
	}
	return b.definitions, b.explain(err)
}

// CallTool runs a model's call. Its arguments may come in a string, as OpenAI's API gives them.
func (b *Box) CallTool(ctx context.Context, call *api.ToolCall) (*api.ToolOutput, error) {
	arguments, text := call.Arguments, ""
	if json.Unmarshal(arguments, &text) == nil {
		arguments = json.RawMessage(strings.TrimSpace(text))
	}
	if len(arguments) == 0 {
		arguments = json.RawMessage("{}")
	}
	out, err := b.tools.Call(ctx, call.Name, arguments)
	if err != nil {
		return nil, b.explain(err)
	}
	answer := &api.ToolOutput{Text: out.Text, IsError: out.IsError, Result: out.Result, Images: []api.Image{}}
	for _, image := range out.Images {
		answer.Images = append(answer.Images, api.Image(image))
	}
	return answer, nil
}

// Tools returns agent tools that make their own sandboxes from a template, within
// the caller's quota. Those are never idle, so the caller must close the set.
func (s *Service) Tools(c Caller, template string) *Tools {
	set := tools.From(func(ctx context.Context) (*sable.Sandbox, func() error, error) {
		if paced, ok := ctx.Value(turnKey{}).(func()); ok { // the start waits for a turn too, and must not wait for this one
			paced()
		}
		b, paced, err := s.create(ctx, c, &api.Setup{Template: template}, true)
		if err != nil {
			return nil, nil, err
		}
		paced()
		return b.sandbox, b.Destroy, nil
	})
	return &Tools{set, s, s.tenant(c.Tenant)}
}
