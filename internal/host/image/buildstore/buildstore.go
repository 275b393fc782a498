// Package buildstore gives builds the image store in SABLE_HOME, and the registries.
package buildstore

import (
	"context"
	"io"

	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/owner"
	"github.com/sable/sable/internal/host/image/registry"
)

// Default makes a back end that embeds it a backend.Builder.
type Default struct{}

// OpenStore starts a build.
func (Default) OpenStore(ctx context.Context, tenant string, progress io.Writer) (build.Store, error) {
	images, err := image.Default()
	if err != nil {
		return nil, err
	}
	work, err := images.Begin(ctx)
	if err != nil {
		return nil, err
	}
	work.Tenant = tenant
	return store{work, progress}, nil
}

type store struct {
	*image.Work
	progress io.Writer
}

func (s store) Base(ctx context.Context, name string) (config []byte, layers []string, err error) {
	if err := owner.CheckUse(s.Tenant, name); err != nil {
		return nil, nil, err
	}
	held, err := registry.ForSandbox(ctx, name, s.progress)
	if err != nil {
		return nil, nil, err
	}
	defer held.Release()
	return s.Parts(ctx, held)
}
