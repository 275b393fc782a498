package clienttest

import (
	"context"
	"net/http"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client"
)

// These call the routes that the command line has no use for.

// Run runs a script in a fresh sandbox.
func Run(ctx context.Context, c *client.Client, run api.Run, output *client.Output) (*sable.Result, error) {
	return c.Call(ctx, "/v1/run", run, output)
}

// Inspect describes a sandbox.
func Inspect(ctx context.Context, s *client.Sandbox) (*api.Sandbox, error) {
	return client.Ask[api.Sandbox](ctx, s.Client, http.MethodGet, s.Path, nil)
}

// Exec runs a command.
func Exec(ctx context.Context, s *client.Sandbox, exec api.Exec, output *client.Output) (*sable.Result, error) {
	return s.Client.Call(ctx, s.Path+"/exec", exec, output)
}

// Start starts a command in the background.
func Start(ctx context.Context, s *client.Sandbox, start api.Start) (*api.Command, error) {
	return client.Ask[api.Command](ctx, s.Client, http.MethodPost, s.Path+"/commands", start)
}
