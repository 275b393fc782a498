// Package hosted is what the back ends share that rent a sandbox from a vendor.
// It keeps that sandbox's lifetime, sends the guest there, and holds the stream
// to it. Package guest/setup/hosted is the other side.
//
// A remote sandbox is created with a lifetime of 3 minutes, which is started again every 30 seconds. Where the account
// caps a sandbox's age, it is lost at that cap. Daytona's JWT logins are not supported. Failures are handled so:
//
//   - 502, 503, 504 or no answer; 429 with Retry-After: tries 3 more times. It waits as long as it is told, up to 30 s,
//     and Should-Retry overrules the status either way.
//   - A request to create is refused with 429, or no connection is made: the same.
//   - It gets 503, or another error with Should-Retry: true: looks for the sandbox by its name, and asks again only if
//     there is none. Daytona allows a name once, and E2B is sent it as an Idempotency-Key.
//   - It gets 408, 409, 422 or another 5xx, or its answer is lost: never asks again. It looks for the sandbox for 3 s,
//     and uses it or says when it would end.
//   - A bad key, a quota or a lasting outage: fails with the vendor's own words and the remedy: ErrUnavailable, and
//     exit status 125. No message holds the key.
//   - The connection to a running sandbox breaks: connects again, and no byte is lost or repeated. After 45 s the
//     sandbox is lost, or sooner if a call's time limit passes meanwhile.
//   - The sandbox cannot be deleted: fails with its name, and leaves it to its lifetime.
package hosted

import (
	"context"
	"io"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
)

// Lifetime is how long a vendor keeps a sandbox whose owner has gone.
const Lifetime = 3 * time.Minute

// maxPoolAge is how long a sandbox may wait in a pool. Only a new one shows what the image's name means now.
const maxPoolAge = 10 * time.Minute

// Times are defaultTimes, except in tests.
type Times struct {
	Lifetime time.Duration
	Renewal  time.Duration // how often the owner starts the lifetime again
	Outage   time.Duration // how long the stream may be down; the guest ends after a minute of silence
}

// defaultTimes leave room for several renewals to fail.
var defaultTimes = Times{Lifetime: Lifetime, Renewal: 30 * time.Second, Outage: 45 * time.Second}

// Vendor is an account at a service. Its methods send their requests through a Client.
type Vendor interface {
	// Check is Client.Check.
	Check(urls ...string) error
	// Create asks, with Call.Once, for a sandbox that has the lifetime and no network.
	Create(ctx context.Context, params *CreateParams) (Machine, error)
	// Find returns the sandbox that was made with these params, or nil.
	Find(ctx context.Context, params *CreateParams) (Machine, error)
}

// CreateParams describe the sandbox to create.
type CreateParams struct {
	Name     string // unique, so that the sandbox can be found if the answer is lost
	Image    string
	Lifetime time.Duration
}

// Machine is a vendor's sandbox.
type Machine interface {
	// Ready returns once it runs, and the vendor has said that it has a lifetime and no network.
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

// Backend is a backend.Backend.
type Backend struct {
	Vendor Vendor
	Times

	name, defaultImage string
	settingsErr        error // why the key or a URL cannot be used
}

// NewBackend returns the back end of an account whose requests go to urls. A
// bad URL or key is reported by Start.
func NewBackend(name, defaultImage string, vendor Vendor, urls ...string) *Backend {
	return &Backend{Vendor: vendor, Times: defaultTimes, name: name, defaultImage: defaultImage, settingsErr: vendor.Check(urls...)}
}

func (b *Backend) Name() string { return b.name }

func (b *Backend) Capabilities() backend.Capabilities {
	return backend.Capabilities{
		Level: string(sable.LevelHosted), OCIImages: true, Paths: true, Network: true, DefaultImage: b.defaultImage,
	}
}
