//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client"
	"github.com/sable/sable/internal/api/client/clienttest"
)

func init() { benchmarks["soak-fairness"] = fairness }

// floods are the ways in which the loud tenant fills its quota. The spinning stops by itself.
var floods = []struct{ name, code string }{
	{"short runs", "print(2 + 2)"},
	{"busy loops", "import time\nend = time.time() + 5\nwhile time.time() < end: pass\nprint(4)"},
}

// fairness times one tenant's runs, alone and while another keeps its quota full. Both have the
// default quotas, unless SOAK_CLIENTS is too small to fill them. SOAK_CALLS sets the samples, one in 100.
func fairness(b *bench) (err error) {
	calls, err := sizeFrom("SOAK_CALLS", 50_000)
	clients, other := sizeFrom("SOAK_CLIENTS", 64)
	if err := cmp.Or(err, other, need(b.python)); err != nil {
		return err
	}
	config := "templates: {default: {strict: false}}\n"
	if clients < 64 {
		config += fmt.Sprintf("tenants: {loud: {max_sandboxes: %d}}\n", max(clients/2, 1))
	}
	server, err := b.serve(config)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	calm, err := connect(server, "calm")
	loud, other := connect(server, "loud")
	if err := cmp.Or(err, other); err != nil {
		return err
	}

	// Quiet and loud spells take turns, so that a busy moment of the machine's hits them alike.
	const spells = 5
	samples := max(calls/100/spells, 2)
	var quiet []time.Duration
	beside, refused := make([][]time.Duration, len(floods)), make([]atomic.Int64, len(floods))
	for range spells {
		// The last flood's sandboxes are destroyed off the request's path, and would slow the quiet runs.
		time.Sleep(3 * time.Second)
		if err := timeRuns(calm, samples, &quiet); err != nil {
			return err
		}
		for i, kind := range floods {
			stop := flood(loud, clients, kind.code, &refused[i])
			time.Sleep(3 * time.Second) // for the quota to fill, and the queue behind it
			if err := errors.Join(timeRuns(calm, samples, &beside[i]), stop()); err != nil {
				return err
			}
		}
	}
	for i, kind := range floods {
		work := fmt.Sprintf("p99 of %d runs beside a quota full of %s (%d refused)", len(beside[i]), kind.name, refused[i].Load())
		b.compare(work, percentile(beside[i], 99), "alone", percentile(quiet, 99), 5)
		b.compare("the same, p50", percentile(beside[i], 50), "alone", percentile(quiet, 50), 0)
	}
	return nil
}

func runScript(ctx context.Context, server *client.Client, code string) error {
	result, err := clienttest.Run(ctx, server, api.Run{Source: api.Source{Code: code}}, nil)
	return expect(result, err, 0, answer)
}

func timeRuns(server *client.Client, n int, times *[]time.Duration) error {
	for range n {
		start := time.Now()
		if err := runScript(context.Background(), server, snippet); err != nil {
			return fmt.Errorf("the calm tenant: %w", err)
		}
		*times = append(*times, time.Since(start))
	}
	return nil
}

// flood runs code from many clients until stop, which returns once the last call has ended.
func flood(server *client.Client, clients int, code string, refused *atomic.Int64) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	var busy sync.WaitGroup
	failures := make([]error, clients)
	for i := range clients {
		busy.Go(func() {
			for ctx.Err() == nil && failures[i] == nil {
				err := patiently(ctx, refused, func() error { return runScript(context.Background(), server, code) })
				if err != nil && ctx.Err() == nil {
					failures[i] = fmt.Errorf("the loud tenant: %w", err)
				}
			}
		})
	}
	return func() error {
		cancel()
		busy.Wait()
		return cmp.Or(failures...)
	}
}
