package sable

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/host/build"
	"github.com/sable/sable/internal/host/image/owner"
	"github.com/sable/sable/internal/host/packages"
)

// BuildSource is a Dockerfile that is read whenever its image is out of date. Get one from package dockerfile. It is opaque.
type BuildSource = *build.Origin

// cachedImage is what a spec's Build, Packages.Apt and Setup make, in that order.
//
// Nothing that a server's caller can choose has a part in it. So it belongs to whoever owns its base, and
// all tenants of a template share it, as they do its package layers.
type cachedImage struct {
	backend Backend
	base    string
	source  BuildSource
	apt     []string
	setup   []string
	steps   Spec     // for Build
	hosts   []string // what apt may reach beside its sources
}

// buildsImage reports whether the spec's image is yet to be made.
func (spec *Spec) buildsImage() bool {
	return spec.Build != nil || len(spec.Packages.Apt)+len(spec.Setup) > 0
}

// useCachedImage puts the image that the spec asks for in the place of those wishes, and builds it unless it is current.
func (spec *Spec) useCachedImage(ctx context.Context, b Backend) error {
	if !spec.buildsImage() {
		return nil
	}
	c, err := spec.cachedImage(b)
	if err != nil {
		return err
	}
	key := c.key()
	spec.Image, spec.Build, spec.Packages.Apt, spec.Setup = owner.Cached(c.steps.Tenant, key[:20]), nil, nil, nil
	if c.source != nil { // or the code could choose what the next start pulls and runs
		spec.Protect = slices.Concat(spec.Protect, c.source.Files)
	}
	store, err := openBuildStore(ctx, b, &c.steps)
	if err != nil {
		return statedir.Explain(err)
	}
	defer store.Close()
	isCurrent := func() bool {
		last, ok := store.Recall(key)
		return ok && last.Inputs.Hold(ctx, store)
	}
	if isCurrent() {
		return nil
	}
	// A mistake in the rest of the spec should not have to wait for the build.
	if _, err := new(spec.clone()).plan(); err != nil {
		return err
	}
	waiting := sync.OnceFunc(func() { fmt.Fprintln(c.steps.Progress, "sable: the image must wait for another installation") })
	leave, err := installers().WaitForTenant(ctx, spec.Tenant, waiting)
	if err != nil {
		return err
	}
	defer leave()
	release, err := store.Lock(ctx, key)
	if err != nil {
		return err
	}
	defer release()
	if isCurrent() {
		return nil
	}
	if leave, err = installers().Wait(ctx, waiting); err != nil {
		return err
	}
	defer leave()
	return c.build(ctx, store, key, spec.Image)
}

func (spec *Spec) cachedImage(b Backend) (c *cachedImage, err error) {
	c = &cachedImage{backend: b, base: spec.Image, source: spec.Build, setup: spec.Setup, hosts: spec.Packages.AllowHosts}
	if c.apt, err = packages.Set(spec.Packages).AptPackages(); err != nil {
		return nil, err
	}
	wish := errdefs.Text("{Setup}")
	if c.source != nil {
		wish = "{Build}"
	} else if len(c.apt) > 0 {
		wish = "{Packages.Apt}"
	}
	candidates, _ := backend.Candidates(b)
	i := slices.IndexFunc(candidates, canBuild)
	switch {
	case i < 0:
		return nil, errdefs.Unsupportedf("%s needs a back end that builds images; choose a {Backend} such as native, or build an image yourself and name it with {Image}", wish)
	case c.source != nil && c.base != "":
		return nil, errdefs.Invalidf("{Build} and {Image} both say what the image is; leave one of them out")
	case c.source == nil && (c.base == backend.HostImage || c.base == "" && candidates[i].Capabilities().HostImage):
		return nil, errdefs.Invalidf("%s cannot change the host image; name an {Image}, such as %s", wish, backend.DefaultImage)
	case c.source == nil:
		c.base = cmp.Or(c.base, candidates[i].Capabilities().DefaultImage, backend.DefaultImage)
	}
	if slices.ContainsFunc(c.setup, func(line string) bool { return strings.TrimSpace(line) == "" }) {
		return nil, errdefs.Invalidf("a command of {Setup} is empty; leave it out")
	}
	c.steps = setupSpec(spec)
	return c, owner.CheckUse(spec.Tenant, c.base)
}

// setupSpec has the spec's isolation and the most that it may reach, and none of its mounts, variables or secrets.
func setupSpec(from *Spec) Spec {
	own, room, rules := from.Limits, Limits{}.ForProject(), from.Network.MaxHosts
	if len(rules) == 0 {
		rules = from.Network.AllowHosts
	}
	if from.Strict { // which any user's kernel can bound
		room.Disk = room.Memory / 2
	}
	spec := Spec{
		Isolation: from.Isolation,
		Limits: Limits{
			Memory: max(own.Memory, room.Memory), Disk: max(own.Disk, room.Disk), CPUs: max(own.CPUs, room.CPUs),
			Pids: max(own.Pids, room.Pids), OpenFiles: max(own.OpenFiles, room.OpenFiles), Timeout: max(own.Timeout, stepTime),
		},
		Network: Network{AllowHosts: slices.Concat(rules, from.Packages.AllowHosts), AddHosts: from.Network.AddHosts},
		Hide:    from.Hide, NoHide: from.NoHide, Strict: from.Strict, AcceptWeakened: from.AcceptWeakened,
		Progress: cmp.Or(from.Progress, io.Discard), Recorder: from.Recorder,
	}
	if owner.Of(from.Image) != owner.Operator {
		spec.Tenant = from.Tenant
	}
	return spec
}

// key stands for what was asked. What that means today is in the build's inputs.
func (c *cachedImage) key() string {
	sum, rules := sha256.New(), c.hosts
	if c.source != nil {
		fmt.Fprintf(sum, "%q %q %t\n", c.source.Key, c.steps.Hide, c.steps.NoHide)
	}
	if c.source != nil || len(c.setup) > 0 {
		rules = c.steps.Network.AllowHosts
	}
	fmt.Fprintf(sum, "image 1 %q %q %q %q %q %q", owner.ID(c.steps.Tenant), c.base, c.apt, c.setup, slices.Sorted(slices.Values(rules)), c.steps.Network.AddHosts)
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// build stores the image under name, and remembers its inputs under key.
func (c *cachedImage) build(ctx context.Context, store build.Store, key, name string) error {
	var inputs *build.Inputs
	recipe := func(ctx context.Context, b *build.Builder) (stage *build.Stage, err error) {
		inputs = b.Watch()
		if c.source == nil {
			stage, err = b.From(ctx, c.base)
		} else {
			stage, err = c.source.Build(ctx, b)
		}
		if err == nil && len(c.apt) > 0 {
			err = c.installApt(ctx, b, stage)
		}
		for _, line := range c.setup {
			if err == nil {
				err = stage.Apply(ctx, build.Step{Place: "setup", Text: line, Run: &build.Run{Line: line, User: "0"}})
			}
		}
		return stage, err
	}
	built, err := Build(ctx, c.backend, c.steps, recipe, BuildOptions{Tags: []string{name}})
	if err != nil {
		return err
	}
	if built.Note != "" {
		fmt.Fprintln(c.steps.Progress, "sable:", built.Note)
	}
	inputs.Images[name] = built.Digest
	_, layers, err := store.Base(ctx, name)
	if err == nil {
		err = store.Remember(key, build.Cached{Layers: layers, Image: name, Inputs: inputs})
	}
	return statedir.Explain(err)
}

// installApt takes one step with other rules than the build's: the hosts of the image's sources.
func (c *cachedImage) installApt(ctx context.Context, b *build.Builder, stage *build.Stage) error {
	files, err := stage.Files(ctx)
	if err != nil {
		return err
	}
	if !build.Has(files, "/usr/bin/apt-get") {
		return errdefs.Invalidf("{Packages.Apt} needs an image that has apt; choose another {Image}, or run this one's package manager with {Setup}")
	}
	spec, err := stepSpec(c.steps)
	if err != nil {
		return err
	}
	spec.Network.AllowHosts = slices.Concat(aptRules(files), c.hosts)
	start, network := b.Start, b.Network
	defer func() { b.Start, b.Network = start, network }()
	b.Network = fmt.Sprintf("%q %q", spec.Network.AllowHosts, spec.Network.AddHosts)
	b.Start = func(ctx context.Context, root build.Root) (build.Sandbox, error) {
		return startStep(ctx, c.backend, spec, root)
	}
	spelling := errdefs.SpellingOf(ctx)
	ctx = errdefs.WithSpelling(ctx, func(field string) string { // for the hint on a host that was denied
		if field == "Network.AllowHosts" {
			field = "Packages.AllowHosts"
		}
		if spelling == nil {
			return field
		}
		return spelling(field)
	})
	argv, env := packages.AptCommand(c.apt)
	err = stage.Apply(ctx, build.Step{Text: "apt-get install " + strings.Join(c.apt, " "), Run: &build.Run{Argv: argv, Env: env, User: "0"}})
	if failed, ok := errors.AsType[*build.StepError](err); ok && len(spec.Network.AllowHosts) == 0 {
		failed.Err = errdefs.Invalidf("it failed, and the image's apt names no public host; add a source to the image, or allow its host with {Packages.AllowHosts}")
	}
	return err
}

func aptRules(files build.Files) (rules []string) {
	for _, glob := range []string{"sources.list", "sources.list.d/*.list", "sources.list.d/*.sources"} {
		own, mirrorLists := packages.AptSources(build.ReadAll(files, "/etc/apt/"+glob))
		rules = append(rules, own...)
		for _, list := range mirrorLists[:min(len(mirrorLists), 20)] {
			mirrors, _ := packages.AptSources(build.ReadAll(files, list))
			rules = append(rules, mirrors...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(rules)))
}
