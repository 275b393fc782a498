package service

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable/internal/wire"
)

const (
	sampleEvery = 5 * time.Second
	maxSamples  = 720
)

// Sample is what a sandbox used at one time.
type Sample struct {
	wire.Usage
	Time time.Time
	// Load is the share of the sandbox's processors that it used since the sample before, up to 1.
	Load float64
}

type meter struct {
	mu      sync.Mutex // held while a sample is taken
	samples []Sample
}

// Meter takes samples until the sandbox ends. It leaves one alone that is paused, or that nobody uses.
func (b *Box) Meter() {
	go func() {
		for {
			select {
			case <-b.ctx.Done():
				return
			case <-time.After(sampleEvery):
			}
			b.mu.Lock()
			inUse := b.busy > 0 || time.Since(b.used) < 2*sampleEvery || slices.ContainsFunc(b.commands, (*Command).running)
			b.mu.Unlock()
			if inUse && !b.Paused() {
				_ = b.sample(b.ctx) // fails only if the sandbox is ending
			}
		}
	}()
}

// Samples returns those that are kept, oldest first. The last is fresh.
func (b *Box) Samples(ctx context.Context) ([]Sample, error) {
	err := b.sample(ctx)
	b.meter.mu.Lock()
	defer b.meter.mu.Unlock()
	return slices.Clone(b.meter.samples), b.explain(err)
}

func (b *Box) sample(ctx context.Context) error {
	m := &b.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	usage, err := b.inner().Usage(ctx)
	if err != nil {
		return err
	}
	now, last := Sample{Usage: usage, Time: time.Now()}, Sample{Time: b.created}
	if n := len(m.samples); n > 0 && m.samples[n-1].Time.Unix() == now.Time.Unix() { // one for each second
		m.samples = m.samples[:n-1]
	}
	if n := len(m.samples); n > 0 {
		last = m.samples[n-1]
	}
	now.Load = min(max(float64(now.CPU-last.CPU)/float64(max(now.Time.Sub(last.Time), 1))/b.limits.CPUs, 0), 1)
	m.samples = append(m.samples[max(len(m.samples)+1-maxSamples, 0):], now)
	return nil
}
