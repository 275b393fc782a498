//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sable/sable/internal/api"
	"github.com/sable/sable/internal/api/client/clienttest"
)

func init() { benchmarks["kubernetes"], benchmarks["kubernetes-open"] = pooledPods, openPods }

func (b *bench) servePods(pool int) (*served, error) {
	image, guest := os.Getenv("SABLE_TEST_KUBE_IMAGE"), os.Getenv("SABLE_TEST_KUBE_SABLE")
	if image == "" || guest == "" {
		return nil, fmt.Errorf("%w: it needs a cluster with the images SABLE_TEST_KUBE_IMAGE and SABLE_TEST_KUBE_SABLE; try `rigs/k8s make bench ONLY=kubernetes`", errMissing)
	}
	return b.serveTemplate("kubernetes", fmt.Sprintf("pool: %d, image: %q, accept_weakened: [network], kubernetes: {guest_image: %q, cpu_request: 0.01, memory_request: 16m}",
		pool, image, guest), roomy)
}

// pooledPods times POST /v1/run with a pool, and time for it to refill, against the
// same with none. That server has a sandbox open, so it need not start a listener.
func pooledPods(b *bench) (err error) {
	var servers [2]*served
	for i, pool := range []int{2, 0} {
		if servers[i], err = b.servePods(pool); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, servers[i].stop()) }()
		if _, err := servers[i].client.Create(context.Background(), api.Setup{}); err != nil {
			return err
		}
	}
	const rest = 6 * time.Second
	times, err := inTurn(10, timed(servers[1].runSnippet, rest), timed(servers[0].runSnippet, rest))
	if err != nil {
		return err
	}
	b.faster("POST /v1/run on pooled kubernetes, paced, p50", median(times[1]), "a cold pod", median(times[0]), 20)
	return nil
}

// openPods measures what the server alone gains for each open sandbox, which is what bounds one replica.
func openPods(b *bench) (err error) {
	server, err := b.servePods(0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	count := scaled(40)
	var kib, files [2]int
	for i, more := range []int{4, count} { // the first few warm it up
		var all errgroup.Group
		all.SetLimit(4)
		for range more {
			all.Go(func() error {
				made, err := server.client.Create(context.Background(), api.Setup{})
				if err != nil {
					return err
				}
				result, err := clienttest.Exec(context.Background(), server.client.Sandbox(made.ID), api.Exec{Command: "echo 4"}, nil)
				return expect(result, err, 0, answer)
			})
		}
		if err := all.Wait(); err != nil {
			return err
		}
		server.client.CloseIdle()
		time.Sleep(time.Second)
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", server.PID))
		files[i] = len(open)
		if err == nil {
			kib[i], err = kibibytes(fmt.Sprintf("/proc/%d/status", server.PID), "RssAnon:")
		}
		if err != nil {
			return err
		}
	}
	each := float64(kib[1]-kib[0]) / float64(count)
	b.report(fmt.Sprintf("the server's memory for each of %d open pods", count),
		fmt.Sprintf("%.0f KiB, %.1f descriptors", each, float64(files[1]-files[0])/float64(count)), fmt.Sprintf("%d KiB with 4", kib[0]), each/float64(kib[0]), "", true)
	return nil
}
