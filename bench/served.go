//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client"
	"github.com/sable/sable/internal/api/client/clienttest"
)

// served is a strict server with its audit log on, and one tenant whom no quota slows.
type served struct {
	*clienttest.Server
	client  *client.Client
	backend string
	seen    freshness
	stop    func() error // may be called again
}

// serveTemplate starts one whose default template has that back end, every limit,
// and more, which is empty or YAML's "key: value, ...".
func (b *bench) serveTemplate(backend, more string, sandboxes int) (*served, error) {
	quota := fmt.Sprintf("max_sandboxes: %d, max_memory: %dg", sandboxes, sandboxes)
	server, err := b.serve(fmt.Sprintf("templates: {default: {backend: %s, limits: {cpu_time: 30s}, %s}}\nserver: {%s}\ntenants: {bench: {rate: 1000000, max_requests: %d, %[3]s}}\n",
		backend, more, quota, sandboxes))
	if err != nil {
		return nil, err
	}
	s := &served{Server: server, backend: backend}
	if s.client, err = connect(server, "bench"); err != nil {
		return nil, errors.Join(err, server.Stop())
	}
	s.stop = sync.OnceValue(func() error {
		s.client.CloseIdle()
		return server.Stop()
	})
	return s, nil
}

// roomy is a quota of sandboxes that one run at a time, or a few for each processor, never fills.
const roomy = 1024

func (s *served) post(code string) (*sable.Result, error) {
	result, err := clienttest.Run(context.Background(), s.client, api.Run{Source: api.Source{Code: code}}, nil)
	if err == nil {
		err = s.seen.check(result, s.backend)
	}
	return result, err
}

// run sends POST /v1/run, whose code must print want.
func (s *served) run(code, want string) error {
	result, err := s.post(code)
	return expect(result, err, 0, want)
}

func (s *served) runSnippet() error { return s.run(snippet, answer) }

// freshness checks that each result comes from a sandbox of its own.
type freshness struct{ ids sync.Map }

func (f *freshness) check(result *sable.Result, backend string) error {
	if _, again := f.ids.LoadOrStore(result.SandboxID, true); again || result.Isolation.Backend != backend {
		return fmt.Errorf("a result came from sandbox %q on %s, which is not a fresh one on %s", result.SandboxID, result.Isolation.Backend, backend)
	}
	return nil
}
