package main

import (
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/daytona"
	"github.com/sable/sable/docker"
	"github.com/sable/sable/e2b"
	"github.com/sable/sable/gvisor"
	"github.com/sable/sable/kubernetes"
	"github.com/sable/sable/native"
	"github.com/sable/sable/process"
)

// backendFlags choose a back end.
type backendFlags struct {
	name    string
	runtime string
	cluster kubernetes.Options // a template's

	kernel    string
	emulation bool
}

var backendNames = []string{"native", "gvisor", "docker", "firecracker", "qemu", "kubernetes", "process", "e2b", "daytona"}

// billed are those that cost money or act on a shared cluster, so that nothing uses them unless they are named.
var billed = []string{"kubernetes", "e2b", "daytona"}

func (f *backendFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.name, "backend", "auto", "the `wall`: auto, "+strings.Join(backendNames, ", "))
	flags.StringVar(&f.runtime, "runtime", "", "the `runtime` for the docker back end, such as runsc, which it implies; or the RuntimeClass for kubernetes")
	f.registerVM(flags)
}

func (f *backendFlags) resolve() (sable.Backend, error) {
	if backend, chosen, err := f.resolveVM(); chosen {
		return backend, err
	}
	if f.name == "kubernetes" {
		f.cluster.RuntimeClass = f.runtime
		return kubernetes.New(f.cluster), nil
	}
	containers := docker.New(docker.Options{Runtime: f.runtime})
	if f.name == "docker" || f.name == "auto" && f.runtime != "" {
		return containers, nil
	} else if f.runtime != "" {
		return sable.Backend{}, fmt.Errorf("--runtime is for the docker and kubernetes back ends, not %s; leave one of them out", f.name)
	}
	switch f.name {
	case "auto":
		return sable.Auto(native.New(), gvisor.New(), containers, f.firecracker(), f.qemu()), nil
	case "native":
		return native.New(), nil
	case "gvisor":
		return gvisor.New(), nil
	case "process":
		return process.New(), nil
	case "e2b":
		return e2b.New(e2b.Options{}), nil
	case "daytona":
		return daytona.New(daytona.Options{}), nil
	}
	return sable.Backend{}, fmt.Errorf("%q is not a back end; use auto, %s", f.name, strings.Join(backendNames, ", "))
}
