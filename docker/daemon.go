package docker

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/engine"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
)

const (
	// patience bounds the daemon's work on one step, other than a pull.
	patience = 2 * time.Minute
	// infoLife is how long a description of the daemon is trusted. It is slow to get.
	infoLife = time.Minute
)

// daemon is a client with what its daemon said of itself.
type daemon struct {
	*engine.Client
	info  engine.Info
	asked time.Time
	arch  string // as Go names it
}

var architectures = map[string]string{"x86_64": "amd64", "amd64": "amd64", "aarch64": "arm64", "arm64": "arm64"}

// daemonCache keeps the daemon between sandboxes.
type daemonCache struct {
	mu   sync.Mutex
	last *daemon
}

// get reaches the daemon. Each time that it does so afresh, it sweeps up after dead owners.
func (c *daemonCache) get(ctx context.Context, host string) (*daemon, error) {
	c.mu.Lock()
	d := c.last
	c.mu.Unlock()
	if d != nil && time.Since(d.asked) < infoLife {
		return d, nil
	}
	endpoint, err := engine.Locate(host)
	if err != nil {
		return nil, err
	}
	d = &daemon{}
	if d.Client, err = engine.Connect(ctx, endpoint); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if d.info, err = d.Info(ctx); err != nil {
		return nil, d.failure("describe itself", err)
	}
	if d.asked, d.arch = time.Now(), architectures[d.info.Architecture]; d.info.OSType != "linux" || d.arch == "" {
		return nil, fault.Unavailablef("the Docker daemon at %s runs %s containers; use one that runs Linux on amd64 or arm64",
			d.Host, inert.Line(d.info.OSType+"/"+d.info.Architecture, 80))
	}
	d.sweep(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = d
	return d, nil
}

// now is the time by the daemon's clock.
func (d *daemon) now() time.Time { return d.info.SystemTime.Add(time.Since(d.asked)) }

// hasSecurity reports whether the daemon lists a security option, such as rootless.
func (d *daemon) hasSecurity(option string) bool {
	return slices.ContainsFunc(d.info.SecurityOptions, func(listed string) bool {
		name, _, _ := strings.Cut(listed, ",")
		return name == "name="+option
	})
}

// create waits for the daemon's answer even after a cancel, or the container
// could come into being after it was removed.
func (d *daemon) create(ctx context.Context, name string, container *engine.Container) error {
	patient, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	return cmp.Or(d.Create(patient, name, container), ctx.Err())
}

func (d *daemon) remove(name string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return d.failure("remove the container "+name, d.Remove(ctx, name))
}

// failure words an error from the daemon, unless it has its remedy already.
func (d *daemon) failure(action string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, fault.ErrUnavailable) {
		return err
	}
	return fault.Unavailablef("the Docker daemon at %s could not %s: %w; see its log, and check that `docker run` works", d.Host, action, err)
}
