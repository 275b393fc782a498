package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sable/sable"
	"github.com/sable/sable/daytona"
	"github.com/sable/sable/docker"
	"github.com/sable/sable/e2b"
	"github.com/sable/sable/firecracker"
	"github.com/sable/sable/gvisor"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/kubernetes"
	"github.com/sable/sable/native"
	"github.com/sable/sable/process"
	"github.com/sable/sable/qemu"
)

// backendChoice is what the flags, a template or both say of the back end.
type backendChoice struct {
	name      string
	runtime   string
	kernel    string
	emulation bool
	cluster   kubernetes.Options // only a template has these
}

// backendNames has the cheapest first.
var backendNames = []string{"native", "gvisor", "docker", "firecracker", "qemu", "kubernetes", "process", "e2b", "daytona"}

// billed are those that cost money or act on a shared cluster, so that nothing uses them unless they are named.
var billed = []string{"kubernetes", "e2b", "daytona"}

func (c *backendChoice) register(flags *pflag.FlagSet) {
	flags.StringVar(&c.name, "backend", "auto", "the `wall`: auto, "+strings.Join(backendNames, ", "))
	flags.StringVar(&c.runtime, "runtime", "", "the `runtime` for the docker back end, such as runsc, which it implies; or the RuntimeClass for kubernetes")
	flags.StringVar(&c.kernel, "kernel", "", "the kernel `file` for the firecracker and qemu back ends; it implies one of them (default one in /boot)")
	flags.BoolVar(&c.emulation, "unsafe-emulation", false, "have --backend qemu emulate the processor, which is slow and no security boundary")
}

func choiceOf(t *config.Template) backendChoice {
	return backendChoice{name: cmp.Or(t.Backend, "auto"), runtime: t.Runtime, kernel: t.Kernel, emulation: t.UnsafeEmulation, cluster: t.ClusterOptions()}
}

// over lays the flags' choice over a template's. Flags that choose a back end
// drop those of the template's values for which it has no use.
func (c backendChoice) over(t backendChoice, flags *pflag.FlagSet) backendChoice {
	whole := !flags.Changed("backend") && !flags.Changed("runtime")
	inCluster := t.name == "kubernetes" // so a runtime is a RuntimeClass, which means nothing to Docker
	if whole || inCluster && !flags.Changed("backend") {
		c.name = t.name
	}
	if whole || c.name == "kubernetes" && inCluster || c.name == "docker" && !inCluster {
		fill(&c.runtime, t.runtime)
	}
	if whole || c.runtime == "" && c.is("auto", "firecracker", "qemu") {
		fill(&c.kernel, t.kernel)
	}
	if (whole || c.name == "qemu") && !flags.Changed("unsafe-emulation") {
		c.emulation = t.emulation
	}
	c.cluster = t.cluster
	return c
}

func (c backendChoice) is(names ...string) bool { return slices.Contains(names, c.name) }

// candidates names the back ends that c leaves open, or refuses values that fit no single one.
func (c backendChoice) candidates() ([]string, error) {
	switch {
	case !c.is("auto") && !c.is(backendNames...):
		return nil, fmt.Errorf("%q is not a back end; use auto, %s", c.name, strings.Join(backendNames, ", "))
	case c.emulation && !c.is("qemu"):
		return nil, errors.New("--unsafe-emulation is for the qemu back end, and is never chosen automatically; add --backend qemu, or leave it out")
	case c.runtime != "" && c.kernel != "":
		return nil, errors.New("--runtime is for the docker back end, and --kernel for firecracker and qemu; leave one of them out")
	case c.runtime != "" && !c.is("auto", "docker", "kubernetes"):
		return nil, fmt.Errorf("--runtime is for the docker and kubernetes back ends, not %s; leave one of them out", c.name)
	case c.kernel != "" && !c.is("auto", "firecracker", "qemu"):
		return nil, fmt.Errorf("--kernel is for the firecracker and qemu back ends, not %s; leave one of them out", c.name)
	case !c.is("auto"):
		return []string{c.name}, nil
	case c.runtime != "":
		return []string{"docker"}, nil
	case c.kernel != "":
		return []string{"firecracker", "qemu"}, nil
	}
	return slices.DeleteFunc(slices.Clone(backendNames), func(name string) bool { return slices.Contains(billed, name) }), nil
}

func (c backendChoice) resolve() (sable.Backend, error) {
	names, err := c.candidates()
	if err != nil {
		return sable.Backend{}, err
	}
	var backends []sable.Backend
	for _, name := range names {
		backends = append(backends, c.build(name))
	}
	if len(backends) == 1 {
		return backends[0], nil
	}
	return sable.Auto(backends...), nil // which passes over process
}

// build returns one of c's candidates.
func (c backendChoice) build(name string) sable.Backend {
	switch name {
	case "native":
		return native.New()
	case "gvisor":
		return gvisor.New()
	case "docker":
		return docker.New(docker.Options{Runtime: c.runtime})
	case "firecracker":
		return firecracker.New(firecracker.Options{Kernel: c.kernel})
	case "qemu":
		return qemu.New(qemu.Options{Kernel: c.kernel, UnsafeEmulation: c.emulation})
	case "kubernetes":
		c.cluster.RuntimeClass = c.runtime
		return kubernetes.New(c.cluster)
	case "process":
		return process.New()
	case "e2b":
		return e2b.New(e2b.Options{})
	case "daytona":
		return daytona.New(daytona.Options{})
	}
	return sable.Backend{}
}
