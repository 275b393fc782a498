package sable

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/packages"
	"github.com/sable/sable/internal/protocol"
)

// An installer has these limits, or the sandbox's where those are higher.
const (
	installMemory = 3 << 30 // half of which is its disk
	installPids   = 512
	installFiles  = 1024
	installTime   = 30 * time.Minute
)

var installers = sync.OnceValue(func() *packages.Limiter { return packages.NewLimiter(runtime.GOMAXPROCS(0)) })

// install makes the package layer that fits model, a sandbox that has been destroyed, unless someone else has made it by now.
func install(ctx context.Context, model *Sandbox, l *packageLayer) error {
	store, err := packages.Open()
	if err != nil {
		return err
	}
	spec, progress := &model.spec, model.plan.Progress
	record := packages.Record{ID: l.id, Key: l.key, Origin: packages.Origin{
		Backend: model.isolation.Backend, Isolation: string(model.isolation.Level),
		AllowHosts: spec.Packages.AllowHosts, AddHosts: spec.Network.AddHosts, Memory: spec.Limits.Memory, Disk: spec.Limits.Disk,
	}}
	record.Transient = packages.Set(spec.Packages).Scripted(l.key.Kind)
	if l.broken {
		fmt.Fprintf(progress, "sable: layer %s may lack what its install scripts make, since npm 12 skipped those; it must be installed again\n", packages.Short(l.id))
		ctx = packages.Refreshing(ctx)
	}
	var begun time.Time
	waiting := sync.OnceFunc(func() { fmt.Fprintf(progress, "sable: %s must wait for another installation\n", l.key.Want) })
	release, err := installers().WaitForTenant(ctx, spec.Tenant, waiting)
	if err != nil {
		return err
	}
	defer release()
	err = store.Install(ctx, record, waiting, func(dir string) error {
		release, err := installers().Wait(ctx, waiting)
		if err != nil {
			return err
		}
		defer release()
		begun = time.Now()
		fmt.Fprintf(progress, "sable: installing %s with %s, once for the image %s\n", l.key.Want, l.key.Kind, l.key.Image)
		return fillPackageLayer(ctx, model, l, dir)
	})
	if err == nil && !begun.IsZero() {
		fmt.Fprintf(progress, "sable: installed layer %s in %s\n", packages.Short(l.id), time.Since(begun).Round(100*time.Millisecond))
	}
	return err
}

// fillPackageLayer runs the installer, whose workspace is copied to dir as any copied folder is.
func fillPackageLayer(ctx context.Context, model *Sandbox, l *packageLayer, dir string) (err error) {
	index, err := packages.FindIndex(l.key.Kind)
	if err != nil {
		return err
	}
	index.Offer(l.local)
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	output := &mounts.Mount{Request: mounts.Request{Host: dir, Guest: protocol.Workspace, Writable: true}, Dir: true, Own: true, ID: mounts.IdentityOf(info)}
	spec, extras := installerSpec(model, l.key, index), bootExtras{gateway: index.Adjust, output: output}
	installer, err := bootInstaller(ctx, model.backend, spec, extras)
	if errors.Is(err, ErrInvalid) || errors.Is(err, ErrUnsupported) || errors.Is(err, ErrUnavailable) {
		// The back end may have no sandbox so large, and is known to have one like model.
		own := model.spec.Limits
		spec.Limits.Memory, spec.Limits.Disk, spec.Limits.Pids, spec.Limits.OpenFiles = own.Memory, own.Disk, own.Pids, own.OpenFiles
		installer, err = bootInstaller(ctx, model.backend, spec, extras)
	}
	if err != nil {
		return err
	}
	policy := installer.Policy()
	packageLayers{l}.describe(policy)
	if err := installer.activate(ctx, policy); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, installer.Close()) }()

	id, _, err := installer.identify(ctx, l.key)
	if err != nil {
		return err
	}
	if id != l.id {
		return errdefs.Invalidf("a sandbox with no mounts has another interpreter than %s, so the packages would not fit it; "+
			"mount nothing over the interpreter, or if the image has just changed, try again", l.program)
	}
	if l.key.Kind == packages.NPM {
		npm, err := installer.findProgram(ctx, "npm")
		if err != nil {
			return err
		} else if npm.Path == "" {
			return errdefs.Invalidf("the image %s has no npm; add it, as with `apt-get install npm`, `dnf install npm` or `apk add npm`", l.key.Image)
		}
	}
	job := index.Job(l.key, l.program, installer.env, installer.egress.gateway.Guest().CA)
	job.Env[pythonHooks] = "" // they are for what the code installs
	return installer.runInstaller(ctx, l.key, job)
}

// installerSpec has model's isolation, and none of its mounts, variables, secrets or allowed hosts.
func installerSpec(model *Sandbox, key packages.Key, index *packages.Index) Spec {
	from, own := &model.spec, model.spec.Limits
	memory := max(own.Memory, installMemory)
	return Spec{
		Isolation: model.isolation.Level, Image: key.Image, Python: key.Python, NoToolchains: from.NoToolchains,
		Limits: Limits{
			Memory: memory, Disk: max(own.Disk, memory/2), CPUs: max(own.CPUs, 1),
			Pids: max(own.Pids, installPids), OpenFiles: max(own.OpenFiles, installFiles), Timeout: max(own.Timeout, installTime),
		},
		Network: Network{AllowHosts: slices.Concat(index.Rules, from.Packages.AllowHosts), AddHosts: slices.Concat(index.Pins, from.Network.AddHosts), Secrets: index.Secrets},
		Hide:    from.Hide, NoHide: true, UnsafeMounts: from.UnsafeMounts, Strict: from.Strict, AcceptWeakened: from.AcceptWeakened,
		Progress: from.Progress, Recorder: from.Recorder, Tenant: from.Tenant,
	}
}

func bootInstaller(ctx context.Context, b backend.Backend, spec Spec, extras bootExtras) (*Sandbox, error) {
	plan, err := spec.plan()
	if err != nil {
		return nil, err
	}
	spec.Hide = nil // it is for the Python environment, and not for what is installed
	return boot(ctx, backend.Only(b), spec, plan, extras)
}

func (s *Sandbox) runInstaller(ctx context.Context, key packages.Key, job packages.Job) error {
	write := func(dir string, files map[string][]byte) error {
		for _, name := range slices.Sorted(maps.Keys(files)) {
			if err := s.WriteFile(ctx, dir+"/"+name, files[name]); err != nil {
				return err
			}
		}
		return nil
	}
	if err := write(packages.JobDir, job.Files); err != nil {
		return err
	}
	transcript := packages.NewTranscript(s.plan.Progress)
	r, err := s.Exec(ctx, Command{Argv: job.Argv, Options: Options{Dir: packages.JobDir, Env: job.Env, Stdout: transcript.Stdout(), Stderr: transcript.Stderr()}})
	if err != nil {
		return err
	}
	missed := slices.IndexFunc(r.Files, func(f FileChange) bool { return f.Flag == flagNotCopied || f.Flag == flagConflict })
	if r.Status == StatusOK && missed < 0 {
		return write(protocol.Workspace, job.Last)
	}
	return s.explainInstaller(key, r, transcript, missed)
}

// explainInstaller gives the installer's own message, and a remedy. missed is the index of a file that did not reach the host.
func (s *Sandbox) explainInstaller(key packages.Key, r *Result, transcript *packages.Transcript, missed int) error {
	want := key.Want
	class, message, limits := errdefs.Invalidf, transcript.Failure(), s.spec.Limits
	denied := slices.IndexFunc(r.Network, func(c Connection) bool { return !c.Allowed })
	remedy := class("correct the requirements, or the index that %s is configured with", want.Kind)
	if len(key.Settings) > 0 {
		remedy = class("%v, or these settings of yours, which Sable applies: %s", remedy, strings.Join(key.Settings.Names(), ", "))
	}
	switch {
	case missed >= 0 && r.ExitCode == exitNotCopied:
		class, message = errdefs.Unavailablef, fmt.Sprintf("%.200q could not be stored", r.Files[missed].Path)
		remedy = class("check that SABLE_HOME has room, and that its file system has links and tells upper from lower case")
	case r.ExitCode == packages.Refused:
		return class("%s could not install %s, and nothing was cached: %s", want.Kind, want, message)
	case r.ExitCode == packages.TooOld && want.Kind == packages.Pip:
		remedy = class("choose an {Image} or a {Python} with a later pip, or remove that setting")
	case r.ExitCode == packages.TooOld:
		remedy = class("choose an {Image} with a later npm, or remove that setting")
	case slices.Contains(r.LimitsHit, LimitDisk) || transcript.OutOfSpace():
		remedy = class("it had %s of disk, so give a larger {Limits.Disk} for this one run", bytesize.Format(limits.Disk))
	case slices.Contains(r.LimitsHit, LimitMemory):
		remedy = class("it had %s of memory, so give a larger {Limits.Memory} for this one run", bytesize.Format(limits.Memory))
	case r.Status == StatusTimeout:
		remedy = class("it had %s, so give a longer {Limits.Timeout} for this one run", limits.Timeout)
	case denied >= 0:
		host := r.Network[denied].Host
		if port := r.Network[denied].Port; port != nil {
			host = net.JoinHostPort(host, strconv.Itoa(*port))
		}
		remedy = class("it was denied %s (%s), so if you trust that host, add {Packages.AllowHosts} %[1]s", host, r.Network[denied].Reason)
	case transcript.Unreachable():
		class = errdefs.Unavailablef
		remedy = class("check that the index at %s is up, and that %s is configured with its CA", strings.Join(s.egress.policy().AllowHosts, ", "), want.Kind)
	}
	return class("%s could not install %s: %s\nnothing was cached; %v", want.Kind, want, cmp.Or(message, "it ended with status "+strconv.Itoa(r.ExitCode)), remedy)
}
