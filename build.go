package sable

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/image/owner"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/workspace/policy"
)

// Recipe says how an image is built. Get one from package images/dockerfile. It is opaque.
type Recipe = build.Recipe

// BuildOptions are the settings of one [Build].
type BuildOptions struct {
	// Tags are the names, at least one, under which the image is stored. Spec.Image then takes any of them.
	// With a Spec.Tenant, each must come from [TenantImage].
	Tags []string
	// NoCache runs every step again.
	NoCache bool
}

// BuiltImage describes what [Build] has stored.
type BuiltImage struct {
	// Digest is that of its configuration, which Docker calls the image's ID.
	Digest string
	// Size is the bytes of the files in all its layers, the base's included.
	Size int64
	// Note, if not empty, is a line on its owners and modes for the person who built it.
	Note string
}

// TenantImage returns the whole name of the image that a tenant calls NAME[:TAG]. For other tenants it does not exist.
func TenantImage(tenant, name string) string { return owner.Image(tenant, name) }

// StepError is the error of a [Build] that one step has failed or is to blame for. It has that step's Place, such as
// "Dockerfile:3", its Text, the cause in Err, and the end of its Output.
type StepError = build.StepError

// stepTime is how long each of a build's commands may take, unless Limits.Timeout is set.
const stepTime = time.Hour

// Build makes an image in SABLE_HOME, with no daemon. Each command runs in a sandbox of its own on b, which must be a
// back end that uses those images, and each step is cached for the spec's Tenant.
//
// Those sandboxes have the spec's Isolation, Limits, Network, Strict, AcceptWeakened and Recorder. The limits default to
// [Limits.ForProject], with an hour for each command. Hide and NoHide apply to the folders that are copied from, and
// Progress gets each step with its output. The spec's other fields mean nothing here.
func Build(ctx context.Context, b Backend, spec Spec, recipe Recipe, options BuildOptions) (BuiltImage, error) {
	if recipe == nil || len(options.Tags) == 0 {
		return BuiltImage{}, errdefs.Invalidf("a build needs a recipe, and a name for its image; give both")
	}
	steps, err := stepSpec(spec.clone())
	if err != nil {
		return BuiltImage{}, err
	}
	builder := &build.Builder{
		Tenant: spec.Tenant, NoCache: options.NoCache, Progress: steps.Progress, Disk: steps.Limits.Disk,
		Network: fmt.Sprintf("%q %q", slices.Sorted(slices.Values(spec.Network.AllowHosts)), spec.Network.AddHosts),
		Secrets: fmt.Sprintf("%q", slices.Sorted(slices.Values(spec.Network.Secrets))),
		Hide:    mounts.Policy{Hide: spec.Hide, Redact: !spec.NoHide},
		Start: func(ctx context.Context, root build.Root) (build.Sandbox, error) {
			return startStep(ctx, b, steps, root)
		},
	}
	if err := mounts.CheckGlobs("{Hide}", spec.Hide); err != nil {
		return BuiltImage{}, err
	} else if !spec.NoHide {
		builder.Hide.Hide = slices.Concat(policy.DefaultHide(), spec.Hide)
	}
	builder.Hide.State, _ = statedir.Home() // with no such folder the store fails
	if builder.Store, err = openBuildStore(ctx, b, &steps); err != nil {
		return BuiltImage{}, statedir.Explain(err)
	}
	defer builder.Store.Close()
	img, err := builder.Build(ctx, recipe, options.Tags)
	return BuiltImage(img), statedir.Explain(err)
}

// stepSpec returns what a build's sandboxes have in common. It checks that now, so that a mistake shows whatever is cached.
func stepSpec(from Spec) (spec Spec, err error) {
	from.Limits.Timeout = from.Limits.timeoutOr(stepTime)
	spec = Spec{
		Isolation: from.Isolation, WritableRoot: true, Limits: from.Limits.ForProject(), Network: from.Network,
		Strict: from.Strict, AcceptWeakened: from.AcceptWeakened, NoToolchains: true,
		Progress: cmp.Or(from.Progress, io.Discard), Recorder: from.Recorder, Tenant: from.Tenant,
	}
	if _, err := spec.Limits.Resolve(); err != nil {
		return spec, err
	}
	network, err := newSandboxEgress(&spec, &backend.Plan{}, nil)
	if err == nil {
		network.gateway.Close()
	}
	return spec, err
}

func canBuild(b backend.Backend) bool {
	_, isBuilder := b.(backend.Builder)
	return isBuilder && b.Capabilities().Builds
}

func openBuildStore(ctx context.Context, b Backend, spec *Spec) (build.Store, error) {
	candidates, _ := backend.Candidates(b)
	if i := slices.IndexFunc(candidates, canBuild); i >= 0 {
		return candidates[i].(backend.Builder).OpenStore(ctx, spec.Tenant, spec.Progress)
	}
	if len(candidates) == 1 {
		return nil, errdefs.Unsupportedf("the %s back end cannot build images; choose another {Backend}, or use `docker build`", candidates[0].Name())
	}
	return nil, errdefs.Unsupportedf("no back end that was given can build images; choose a {Backend} such as native, or use `docker build`")
}
