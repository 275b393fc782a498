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

// Lifetime is how long a vendor keeps a sandbox whose owner has gone.
const Lifetime = 3 * time.Minute

// Times are usualTimes, except in tests.
type Times struct {
	Lifetime time.Duration
	Renewal  time.Duration // how often the owner starts the lifetime again
	Outage   time.Duration // how long the stream may be down; the guest ends after a minute of silence
}

// usualTimes leave room for several renewals to fail.
var usualTimes = Times{Lifetime: Lifetime, Renewal: 30 * time.Second, Outage: 45 * time.Second}

// Vendor is an account at a service. Its methods send their requests through a Client.
type Vendor interface {
	// Check is its Client's.
	Check(urls ...string) error
	// Create asks, with Call.Once, for a sandbox that has the lifetime and no network.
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
	Vendor Vendor
	Times

	name, defaultImage string
	unfit              error // why the settings will not do, if they will not
}

// NewBackend returns the back end of an account whose requests go to urls. If
// those or its key will not do, it is Start that says so.
func NewBackend(name, defaultImage string, vendor Vendor, urls ...string) *Backend {
	return &Backend{Vendor: vendor, Times: usualTimes, name: name, defaultImage: defaultImage, unfit: vendor.Check(urls...)}
}

func (b *Backend) Name() string { return b.name }

func (b *Backend) Capabilities() wall.Capabilities {
	return wall.Capabilities{
		Level: string(sable.LevelHosted), OCIImages: true, Paths: true, Network: true, FixedLayout: true, DefaultImage: b.defaultImage,
	}
}
