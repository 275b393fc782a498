// Package hosted is what the back ends share that rent a sandbox from a vendor.
// It keeps that sandbox's lifetime, sends the guest there, and holds the stream
// to it. Package outpost is the other side.
package hosted

import (
	"context"
	"io"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/wall"
)

const (
	// Lifetime is how long a vendor keeps a sandbox whose owner has gone.
	Lifetime = 3 * time.Minute
	// Renewal is how often an owner starts that time again.
	Renewal = 30 * time.Second
)

// Vendor is an account at a service. Its methods send their requests through a Client.
type Vendor interface {
	// Create sends one request, with Call.Once, for a sandbox that has the lifetime and no network.
	Create(ctx context.Context, order *Order) (Machine, error)
	// Find returns the sandbox that was made for an order, or nil.
	Find(ctx context.Context, order *Order) (Machine, error)
}

// Order describes a sandbox.
type Order struct {
	Name     string // no other order has it
	Image    string
	Lifetime time.Duration
}

// Machine is a vendor's sandbox.
type Machine interface {
	// Ready returns once it runs, and the vendor has said that it has an end and no network.
	Ready(ctx context.Context) error
	// Renew has it end one lifetime from now.
	Renew(ctx context.Context) error
	Upload(ctx context.Context, path string, content []byte) error
	// Start has sh run a line with no single quote in it, and returns a channel to
	// its input and output. That lasts until it is closed or ctx ends.
	Start(ctx context.Context, line string) (io.ReadWriteCloser, error)
	// Attach returns another channel to the same process. Its error is ErrEnded if there is none.
	Attach(ctx context.Context) (io.ReadWriteCloser, error)
	Delete(ctx context.Context) error
}

// Backend is a wall.Backend.
type Backend struct {
	Called       string
	DefaultImage string
	Vendor       Vendor
	// Problem, if not nil, says why the settings will not do.
	Problem error
	// Lifetime and Renewal are the package's, except in tests.
	Lifetime, Renewal time.Duration
}

func (b *Backend) Name() string { return b.Called }

func (b *Backend) Capabilities() wall.Capabilities {
	return wall.Capabilities{
		Level: string(sable.LevelHosted), OCIImages: true, Paths: true, Network: true, FixedLayout: true, DefaultImage: b.DefaultImage,
	}
}

// Pause waits, unless ctx ends first.
func Pause(ctx context.Context, wait time.Duration) error {
	select {
	case <-time.After(wait):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
