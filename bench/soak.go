//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client"
	"github.com/sable/sable/internal/api/client/clienttest"
)

func init() { benchmarks["soak"] = soak }

const (
	soakTenants = 4
	// soakRounds is how often the clients rest, so that what the server holds can be counted.
	soakRounds = 10
	// warmCalls is the shortest run that can judge memory. In a shorter one, the
	// audit log's page cache is still filling during the early rounds.
	warmCalls = 25_000
)

// soak sends a server mixed calls from many clients, checks every answer, and
// watches what the server holds. To make it smaller:
//
//	make bench ONLY=soak SOAK_CALLS=2000 SOAK_CLIENTS=8
func soak(b *bench) (err error) {
	calls, err := sizeFrom("SOAK_CALLS", 50_000)
	clients, other := sizeFrom("SOAK_CLIENTS", 64)
	if err := cmp.Or(err, other, need(b.python)); err != nil {
		return err
	}
	// Each client holds one sandbox, and at times a second for one call.
	config := "templates: {default: {strict: false, limits: {memory: 96m, pids_limit: 48, disk: 16m, output_limit: 64k, timeout: 2m}}}\ntenants:\n"
	for i := range soakTenants {
		config += fmt.Sprintf("  t%d: {max_sandboxes: %d}\n", i, 2*(clients/soakTenants+1))
	}
	before := sandboxCgroups()
	server, err := b.serve(config)
	if err != nil {
		return err
	}
	stop := sync.OnceValue(server.Stop)
	defer func() { err = cmp.Or(err, stop()) }()

	run := &soakRun{}
	users := make([]*user, clients)
	for i := range users {
		tenant := fmt.Sprint("t", i%soakTenants)
		users[i] = &user{run: run, name: fmt.Sprint("client", i), tenant: tenant, random: rand.New(rand.NewPCG(1, uint64(i)))}
		if users[i].server, err = connect(server, tenant); err != nil {
			return err
		}
	}
	if run.stranger, err = connect(server, "stranger"); err != nil {
		return err
	}
	watch := newWatch(server.PID, before)
	for round := 1; round <= soakRounds; round++ {
		start := time.Now()
		var busy sync.WaitGroup
		for _, u := range users {
			busy.Go(func() { u.work(int64(calls * round / soakRounds)) })
		}
		busy.Wait()
		run.stranger.CloseIdle()
		took := time.Since(start)
		held, err := watch.sample()
		if err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "soak: %d calls, %d wrong, %d hogs, %d refused with 429; the round took %s; %s\n",
			run.calls.Load(), run.wrong.Load(), run.hogs.Load(), run.refused.Load(), took.Round(time.Second), held)
	}
	total, wrong := run.calls.Load(), run.wrong.Load()
	b.report(fmt.Sprintf("soak from %d clients, with %d hogs", clients, run.hogs.Load()), fmt.Sprint(wrong, " wrong"), fmt.Sprint(total, " calls"),
		float64(wrong)/float64(total), "none wrong", wrong == 0)
	if err := stop(); err != nil {
		return err
	}
	watch.report(b, calls >= warmCalls)
	return nil
}

// soakRun is what the clients share.
type soakRun struct {
	calls, wrong, hogs, refused atomic.Int64
	stranger                    *client.Client // of a tenant that owns nothing
}

func (r *soakRun) fail(who, what string, err error) {
	if r.wrong.Add(1) <= 20 {
		fmt.Fprintf(os.Stderr, "soak: %s: %s: %.600v\n", who, what, err)
	}
}

func sizeFrom(variable string, size int) (int, error) {
	text := os.Getenv(variable)
	if text == "" {
		return size, nil
	}
	size, err := strconv.Atoi(text)
	if err != nil || size <= 0 {
		return 0, fmt.Errorf("%s is %q; give a whole number above zero", variable, text)
	}
	return size, nil
}

func (b *bench) serve(config string) (*clienttest.Server, error) {
	dir, err := os.MkdirTemp(b.dir, "server-")
	if err != nil {
		return nil, err
	}
	return clienttest.Serve(b.sable, dir, config)
}

func connect(server *clienttest.Server, tenant string) (*client.Client, error) {
	key, err := server.Key(tenant)
	if err != nil {
		return nil, err
	}
	return client.New(server.URL, key)
}

// patiently makes a call again for as long as it is refused with 429, and counts those refusals.
func patiently(ctx context.Context, refused *atomic.Int64, call func() error) error {
	for {
		err := call()
		if !client.Is(err, api.RateLimited, api.QuotaExceeded, api.Overloaded) {
			return err
		}
		refused.Add(1)
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return err
		}
	}
}
