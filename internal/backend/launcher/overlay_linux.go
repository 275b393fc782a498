package launcher

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/subids"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup"
)

// RootNamespaces starts the guest of a writable root in namespaces of its own, as their root.
func (in *Instance) RootNamespaces() *syscall.SysProcAttr {
	if in.User.Subordinate != nil {
		return subids.Attributes(setup.Namespaces)
	}
	return setup.RootAttributes(in.User.UID, in.User.GID, in.User.IDs, in.User.Own)
}

// describeOverlay is describeImage for a writable root.
func (in *Instance) describeOverlay(ctx context.Context, config *setup.Config) error {
	config.Overlay = &setup.Overlay{}
	if in.User.IDs == 1 {
		in.Details.BackendConfig.OneID = true
		in.Details.Weaken("users", "emulation", fmt.Sprint("every user in the sandbox is root, and a change of owner does nothing, because ", in.User.Lack), true)
	}
	if in.Plan.Image == backend.HostImage {
		return in.describeHostOverlay(ctx, config)
	}
	store, layers, err := in.HoldLayers(ctx)
	if err != nil {
		return err
	}
	done := func() {}
	if in.Plan.Step == nil { // a build shows its own progress
		done = in.sayIfSlow("Preparing " + in.Plan.Image + " for a writable root, which is done only once")
	}
	lowers, err := store.Lowers(ctx, layers, in.User.Owners())
	done()
	if err != nil {
		return err
	}
	in.AfterDestroy(lowers.Release)
	config.Overlay = &setup.Overlay{Source: &setup.Source{Path: protocol.Text(lowers.Dir)}, Lowers: protocol.Texts(lowers.Folders), SetID: protocol.Text(lowers.SetID)}
	config.Overlay.Compare = in.Details.WorkDir != ""
	if !in.User.Own {
		return nil
	}
	fd, err := in.detach(config.Overlay.Source, false)
	if err != nil {
		return err
	}
	return in.User.MapLowers(in.Guest, fd)
}

// sayIfSlow tells the caller of work that is not done within a second.
func (in *Instance) sayIfSlow(line string) (done func()) {
	said := make(chan struct{})
	timer := time.AfterFunc(time.Second, func() {
		fmt.Fprintln(in.Plan.Progress, termsafe.Line(line, 300))
		close(said)
	})
	return func() {
		if !timer.Stop() {
			<-said
		}
	}
}

// HoldLayers returns the IDs of the layers beneath a writable root, which is not the host image. They stay for as long as the sandbox lives.
func (in *Instance) HoldLayers(ctx context.Context) (*image.Store, []string, error) {
	if in.Plan.Step != nil {
		store, err := image.Default()
		return store, in.Plan.Step.Layers, err
	}
	held, _, err := in.HoldImage(ctx)
	if err != nil {
		return nil, nil, err
	}
	layers, err := held.Layers()
	if err != nil {
		return nil, nil, errdefs.Invalidf("cannot give the image %s a writable root: %w", in.Plan.Image, err)
	}
	settings, err := held.Config()
	if err != nil {
		return nil, nil, err
	}
	in.Details.User, in.Details.WorkDir = settings.Config.User, settings.Config.WorkingDir
	return held.Store(), layers, nil
}
