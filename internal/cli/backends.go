package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sable/sable"
	"github.com/sable/sable/daytona"
	"github.com/sable/sable/docker"
	"github.com/sable/sable/e2b"
	"github.com/sable/sable/firecracker"
	"github.com/sable/sable/gvisor"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/native"
	"github.com/sable/sable/process"
	"github.com/sable/sable/qemu"
)

// backendEntry is a back end that the command line can choose.
type backendEntry struct {
	name    string
	options []string // the names of those in config's table that are only for some back ends, and that this one takes
	// onlyByName marks one that costs money or acts on a shared cluster, which auto therefore never tries.
	onlyByName bool
	build      func(*config.Options) sable.Backend
}

// backends has the cheapest first.
var backends = []backendEntry{
	{name: "native", build: func(*config.Options) sable.Backend { return native.New() }},
	{name: "gvisor", build: func(*config.Options) sable.Backend { return gvisor.New() }},
	{name: "docker", options: []string{"runtime"}, build: func(o *config.Options) sable.Backend {
		return docker.New(docker.Options{Runtime: o.Runtime})
	}},
	{name: "firecracker", options: []string{"kernel"}, build: func(o *config.Options) sable.Backend {
		return firecracker.New(firecracker.Options{Kernel: o.Kernel})
	}},
	{name: "qemu", options: []string{"kernel", "unsafe-emulation"}, build: func(o *config.Options) sable.Backend {
		return qemu.New(qemu.Options{Kernel: o.Kernel, UnsafeEmulation: o.UnsafeEmulation})
	}},
	{name: "kubernetes", options: []string{"runtime"}, onlyByName: true, build: func(o *config.Options) sable.Backend {
		return newKubernetes(o) // only sable-full links it
	}},
	{name: "process", build: func(*config.Options) sable.Backend { return process.New() }},
	{name: "e2b", onlyByName: true, build: func(*config.Options) sable.Backend { return e2b.New(e2b.Options{}) }},
	{name: "daytona", onlyByName: true, build: func(*config.Options) sable.Backend { return daytona.New(daytona.Options{}) }},
}

// backendNames names the back ends that take the option, or all of them for "".
func backendNames(option string) (names []string) {
	for _, b := range backends {
		if option == "" || slices.Contains(b.options, option) {
			names = append(names, b.name)
		}
	}
	return names
}

// choosesBackend reports whether the option is --backend, or is only for some back ends.
func choosesBackend(option config.Option) bool {
	return option.Name == "backend" || backendNames(option.Name) != nil
}

func isAuto(o *config.Options) bool { return o.Backend == "" || o.Backend == "auto" }

// overTemplate merges flags with a template. Flags that choose a back end drop
// those of the template's options for which it has no use.
func overTemplate(flags *config.Options, t *config.Template) *config.Options {
	o := flags.Over(t)
	if !flags.Given("backend") && !flags.Given("runtime") {
		return o
	}
	inCluster := t.Backend == "kubernetes"
	if !flags.Given("backend") && !inCluster {
		o.Backend = "" // the runtime chooses
	}
	for _, option := range o.Table() {
		takers := backendNames(option.Name)
		keep := takers == nil || slices.Contains(takers, o.Backend)
		switch option.Name {
		case "runtime": // a RuntimeClass means nothing to Docker, nor Docker's runtime to a cluster
			keep = keep && inCluster == (o.Backend == "kubernetes")
		case "kernel": // it still narrows auto to the VMs
			keep = o.Runtime == "" && (keep || isAuto(o))
		}
		if !keep && !flags.Given(option.Name) {
			option.Clear()
		}
	}
	return o
}

// candidates returns the back ends that o leaves open, or refuses options that fit no single one.
func candidates(o *config.Options) ([]backendEntry, error) {
	open := slices.DeleteFunc(slices.Clone(backends), func(b backendEntry) bool {
		return b.name != o.Backend && (!isAuto(o) || b.onlyByName)
	})
	if len(open) == 0 {
		return nil, fmt.Errorf("%q is not a back end; use auto, %s", o.Backend, strings.Join(backendNames(""), ", "))
	}
	if o.UnsafeEmulation && o.Backend != "qemu" {
		return nil, errdefs.Invalidf("{UnsafeEmulation} is for the qemu back end, and is never chosen automatically; set {Backend} to qemu, or leave it out")
	}
	for _, option := range o.Table() {
		takers := backendNames(option.Name)
		if takers == nil || !option.IsSet() {
			continue
		}
		chosen := open[0].name
		open = slices.DeleteFunc(open, func(b backendEntry) bool { return !slices.Contains(takers, b.name) })
		if len(open) == 0 {
			return nil, errdefs.Invalidf("%s is for the %s back ends, not %s; leave one of them out", option.Placeholder(), strings.Join(takers, " and "), chosen)
		}
	}
	return open, nil
}

// backendFor returns the back end that o chooses.
func backendFor(o *config.Options) (sable.Backend, error) {
	open, err := candidates(o)
	if err != nil {
		return sable.Backend{}, err
	}
	var built []sable.Backend
	for _, b := range open {
		built = append(built, b.build(o))
	}
	if len(built) == 1 {
		return built[0], nil
	}
	return sable.Auto(built...), nil // which passes over process
}
