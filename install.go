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

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/packages"
	"github.com/sable/sable/internal/wall"
)

// An installer has these limits, or the sandbox's where those are higher.
const (
	installMemory = 3 << 30 // half of which is its disk
	installPids   = 512
	installFiles  = 1024
	installTime   = 30 * time.Minute
)

var installers = sync.OnceValue(func() *packages.Places { return packages.NewPlaces(runtime.GOMAXPROCS(0)) })

// install makes the layer that fits model, which has been destroyed, unless another has by now.
func install(ctx context.Context, model *Sandbox, l *layer) error {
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
	var begun time.Time
	waiting := sync.OnceFunc(func() { fmt.Fprintf(progress, "sable: %s must wait for another installation\n", l.key.Want) })
	leave, err := installers().Share(ctx, spec.Tenant, waiting)
	if err != nil {
		return err
	}
	defer leave()
	err = store.Install(ctx, record, waiting, func(dir string) error {
		leave, err := installers().Take(ctx, waiting)
		if err != nil {
			return err
		}
		defer leave()
		begun = time.Now()
		fmt.Fprintf(progress, "sable: installing %s with %s, once for the image %s\n", l.key.Want, l.key.Kind, l.key.Image)
		return fillLayer(ctx, model, l, dir)
	})
	if err == nil && !begun.IsZero() {
		fmt.Fprintf(progress, "sable: installed layer %s in %s\n", packages.Short(l.id), time.Since(begun).Round(100*time.Millisecond))
	}
	return err
}

// fillLayer runs the installer, whose workspace is copied to dir as any copied folder is.
func fillLayer(ctx context.Context, model *Sandbox, l *layer, dir string) (err error) {
	index, err := packages.FindIndex(l.key.Kind)
	if err != nil {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	output := &mounts.Mount{Request: mounts.Request{Host: dir, Guest: wall.Workspace, Writable: true}, Dir: true, ID: mounts.IdentityOf(info)}
	spec, f := installerSpec(model, l.key, index), fittings{gateway: index.Adjust, output: output}
	box, err := bootInstaller(ctx, model.backend, spec, f)
	if errors.Is(err, ErrInvalid) || errors.Is(err, ErrUnsupported) || errors.Is(err, ErrUnavailable) {
		// The back end may have no sandbox so large, and is known to have one like model.
		own := model.spec.Limits
		spec.Limits.Memory, spec.Limits.Disk, spec.Limits.Pids, spec.Limits.OpenFiles = own.Memory, own.Disk, own.Pids, own.OpenFiles
		box, err = bootInstaller(ctx, model.backend, spec, f)
	}
	if err != nil {
		return err
	}
	policy := box.Policy()
	layers{l}.describe(policy)
	if err := box.commission(ctx, policy); err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, box.Close()) }()

	if id, _, err := box.identify(ctx, l.key); err != nil || id != l.id {
		return cmp.Or(err, fault.Invalidf("a sandbox with no mounts has another interpreter than %s, so the packages would not fit it; "+
			"mount nothing over the interpreter, or if the image has just changed, try again", l.program))
	}
	return box.runInstaller(ctx, l.key.Want, index.Job(l.key, l.program, box.env, box.outlet.gateway.Guest().CA))
}

// installerSpec has model's wall, and none of its mounts, variables, secrets or allowed hosts.
func installerSpec(model *Sandbox, key packages.Key, index *packages.Index) Spec {
	from, own := &model.spec, model.spec.Limits
	memory := max(own.Memory, installMemory)
	return Spec{
		Isolation: model.isolation.Level, Image: key.Image, Python: key.Python,
		Limits: Limits{
			Memory: memory, Disk: max(own.Disk, memory/2), CPUs: max(own.CPUs, 1),
			Pids: max(own.Pids, installPids), OpenFiles: max(own.OpenFiles, installFiles), Timeout: max(own.Timeout, installTime),
		},
		Network: Network{AllowHosts: slices.Concat(index.Rules, from.Packages.AllowHosts), AddHosts: from.Network.AddHosts, Secrets: index.Secrets},
		Hide:    from.Hide, NoHide: true, UnsafeMounts: from.UnsafeMounts, Strict: from.Strict, AcceptWeakened: from.AcceptWeakened,
		Progress: from.Progress, Recorder: from.Recorder, Tenant: from.Tenant,
	}
}

func bootInstaller(ctx context.Context, backend wall.Backend, spec Spec, f fittings) (*Sandbox, error) {
	plan, err := spec.plan()
	if err != nil {
		return nil, err
	}
	spec.Hide = nil // it is for the Python environment, and not for what is installed
	return boot(ctx, wall.Only(backend), spec, plan, f)
}

func (s *Sandbox) runInstaller(ctx context.Context, want packages.Want, job packages.Job) error {
	write := func(dir string, files map[string][]byte) (err error) {
		for _, name := range slices.Sorted(maps.Keys(files)) {
			err = cmp.Or(err, s.WriteFile(ctx, dir+"/"+name, files[name]))
		}
		return err
	}
	if err := write(packages.JobDir, job.Files); err != nil {
		return err
	}
	said := packages.NewTranscript(s.plan.Progress)
	r, err := s.Exec(ctx, Command{Argv: job.Argv, Options: Options{Dir: packages.JobDir, Env: job.Env, Stdout: said.Stdout(), Stderr: said.Stderr()}})
	if err != nil {
		return err
	}
	missed := slices.IndexFunc(r.Files, func(f FileChange) bool { return f.Flag == flagNotCopied || f.Flag == flagConflict })
	if r.Status == StatusOK && missed < 0 {
		return write(wall.Workspace, job.Last)
	}
	return s.explainInstaller(want, r, said, missed)
}

// explainInstaller gives the installer's own message, and a remedy. missed is the index of a file that did not reach the host.
func (s *Sandbox) explainInstaller(want packages.Want, r *Result, said *packages.Transcript, missed int) error {
	class, message, limits := fault.Invalidf, said.Failure(), s.spec.Limits
	denied := slices.IndexFunc(r.Network, func(c Connection) bool { return !c.Allowed })
	remedy := "correct the requirements, or the index that " + string(want.Kind) + " is configured with"
	switch {
	case r.Status == StatusOK:
		class, message = fault.Unavailablef, fmt.Sprintf("%.200q could not be stored", r.Files[missed].Path)
		remedy = "check that SABLE_HOME has room, and that its file system has links and tells upper from lower case"
	case want.Kind == packages.NPM && r.ExitCode == 127 && strings.Contains(message, "npm: command not found"):
		remedy = "add npm to the image, as with `apt-get install npm`, `dnf install npm` or `apk add npm`"
	case slices.Contains(r.LimitsHit, LimitDisk) || strings.Contains(message, "No space left on device") || strings.Contains(message, "ENOSPC"):
		remedy = "it had " + size(limits.Disk) + " of disk, so give a larger --disk for this one run"
	case slices.Contains(r.LimitsHit, LimitMemory):
		remedy = "it had " + size(limits.Memory) + " of memory, so give a larger --memory for this one run"
	case r.Status == StatusTimeout:
		remedy = "it had " + limits.Timeout.String() + ", so give a longer --timeout for this one run"
	case denied >= 0:
		host := r.Network[denied].Host
		if port := r.Network[denied].Port; port != nil {
			host = net.JoinHostPort(host, strconv.Itoa(*port))
		}
		remedy = fmt.Sprintf("it was denied %s (%s), so if you trust that host, add --package-host %[1]s", host, r.Network[denied].Reason)
	case said.Unreachable():
		class, remedy = fault.Unavailablef, "check that the index at "+strings.Join(s.outlet.policy.AllowHosts, ", ")+" is up, and that "+string(want.Kind)+" is configured with its CA"
	}
	return class("%s could not install %s: %s\nnothing was cached; %s", want.Kind, want, cmp.Or(message, "it ended with status "+strconv.Itoa(r.ExitCode)), remedy)
}
