package service

import (
	"context"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/exports"
	"github.com/sable/sable/tools"
)

// Links makes the URLs at which a front end's client uses a token.
type Links interface {
	Port(token string) (string, error)
	Export(token, name string) string
}

type linksKey struct{}

// WithLinks lets the tools that are called with ctx hand over files and ports.
func WithLinks(ctx context.Context, links Links) context.Context {
	return context.WithValue(ctx, linksKey{}, links)
}

// handingOver returns the service's record of a tool's sandbox, and the caller's links.
func (t *Tools) handingOver(ctx context.Context, sandbox *sable.Sandbox) (*Sandbox, Links, error) {
	links, ok := ctx.Value(linksKey{}).(Links)
	if !ok {
		return nil, nil, errdefs.Unsupportedf("this server gives out no URLs; tell the user")
	}
	sb, err := t.service.Sandbox(Caller{Tenant: t.tenant.name}, sandbox.ID())
	return sb, links, err
}

func (t *Tools) expose(ctx context.Context, sandbox *sable.Sandbox, number int) (string, error) {
	sb, links, err := t.handingOver(ctx, sandbox)
	if err != nil {
		return "", err
	}
	port, err := sb.Expose(number)
	if err != nil {
		return "", err
	}
	return links.Port(port.Token)
}

func (t *Tools) export(ctx context.Context, sandbox *sable.Sandbox, path string) (tools.Link, error) {
	sb, links, err := t.handingOver(ctx, sandbox)
	if err != nil {
		return tools.Link{}, err
	}
	name := exports.Name(path)
	token, err := sb.export(ctx, path, name)
	if err != nil {
		return tools.Link{}, err
	}
	url := links.Export(token, name)
	return tools.Link{URL: url, Text: "The user can download a copy for a day, at " + url + " ."}, nil
}
