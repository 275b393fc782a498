//go:build linux

package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"
)

func init() {
	benchmarks["paced"] = paced
	benchmarks["paced-docker"] = func(b *bench) error { return b.pacedBackend("docker", "runc", barDocker, barDockerRun) }
	benchmarks["paced-gvisor"] = func(b *bench) error { return b.pacedBackend("gvisor", "runsc", barGvisor, barDockerRunsc) }
}

// paced times POST /v1/run at its client, with the default template's own pool and
// time for that to refill. Bare Python gets the same rest, so neither finds warmer caches.
func paced(b *bench) (err error) {
	if err := need(b.python); err != nil {
		return err
	}
	server, err := b.serveTemplate("native", "", roomy)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	const rest = 25 * time.Millisecond
	times, err := inTurn(1000, timed(server.runSnippet, rest), timed(process(answer, b.python, "-c", snippet), rest))
	if err != nil {
		return err
	}
	bare := median(times[1])
	b.compare("POST /v1/run, paced, p50", median(times[0]), "no sandbox", bare, 0.3)
	b.compare(fmt.Sprintf("POST /v1/run, paced, p99 of %d", len(times[0])), percentile(times[0], 99), "no sandbox, p50", bare, 1)
	b.bars[barNative], b.bars[barBare] = median(times[0]), bare
	return nil
}

// pacedBackend times a pool on another back end, against `docker run` with that runtime.
// gVisor runs the host's Python, which on the rig is the image's too.
func (b *bench) pacedBackend(backend, runtime string, ours, theirs bar) (err error) {
	image, err := storedImage()
	template := fmt.Sprintf("pool: 2, image: %q", image)
	if backend == "gvisor" {
		template, err = "pool: 2", cmp.Or(err, need(runtime, b.python))
	}
	if err != nil {
		return err
	}
	server, err := b.serveTemplate(backend, template, roomy)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.stop()) }()
	times, err := inTurn(25, timed(server.runSnippet, time.Second), timed(dockerRun(image, runtime), 100*time.Millisecond))
	if err != nil {
		return err
	}
	b.bars[ours], b.bars[theirs] = median(times[0]), median(times[1])
	b.faster("POST /v1/run on pooled "+backend+", paced, p50", b.bars[ours], "docker run --runtime "+runtime, b.bars[theirs], 20)
	return nil
}
