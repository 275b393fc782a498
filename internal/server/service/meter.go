package service

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sable/sable"
)

const (
	sampleEvery = 5 * time.Second
	maxSamples  = 720
)

// Sample is what a sandbox used at one time.
type Sample struct {
	sable.SandboxUsage
	Time time.Time
	// Load is the share of the sandbox's processors that it used since the sample before, up to 1.
	Load float64
}

type meter struct {
	mu      sync.Mutex // held while a sample is taken
	samples []Sample
}

// Usage measures the sandbox now.
func (sb *Sandbox) Usage(ctx context.Context) (sable.SandboxUsage, error) {
	return sb.sandbox.Usage(ctx)
}

// StartSampling takes samples until the sandbox ends. It leaves one alone that is paused, or that nobody uses.
func (sb *Sandbox) StartSampling() {
	go func() {
		for {
			select {
			case <-sb.ctx.Done():
				return
			case <-time.After(sampleEvery):
			}
			sb.mu.Lock()
			inUse := sb.busy > 0 || time.Since(sb.used) < 2*sampleEvery || slices.ContainsFunc(sb.commands, (*Command).Running)
			sb.mu.Unlock()
			if inUse && !sb.Paused() {
				_ = sb.sample(sb.ctx) // fails only if the sandbox is ending
			}
		}
	}()
}

// Samples returns those that are kept, oldest first. The last is fresh.
func (sb *Sandbox) Samples(ctx context.Context) ([]Sample, error) {
	err := sb.sample(ctx)
	sb.meter.mu.Lock()
	defer sb.meter.mu.Unlock()
	return slices.Clone(sb.meter.samples), err
}

func (sb *Sandbox) sample(ctx context.Context) error {
	m := &sb.meter
	m.mu.Lock()
	defer m.mu.Unlock()
	usage, err := sb.Usage(ctx)
	if err != nil {
		return err
	}
	now, last := Sample{SandboxUsage: usage, Time: time.Now()}, Sample{Time: sb.Created}
	if n := len(m.samples); n > 0 && m.samples[n-1].Time.Unix() == now.Time.Unix() { // one for each second
		m.samples = m.samples[:n-1]
	}
	if n := len(m.samples); n > 0 {
		last = m.samples[n-1]
	}
	now.Load = min(max(float64(now.CPU-last.CPU)/float64(max(now.Time.Sub(last.Time), 1))/sb.Limits.CPUs, 0), 1)
	m.samples = append(m.samples[max(len(m.samples)+1-maxSamples, 0):], now)
	return nil
}
