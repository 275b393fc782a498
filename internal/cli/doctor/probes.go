package doctor

import (
	"os"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/probe"
)

// guard is a row of doctor's table. It holds if it stops all of its probes. A probe tells
// the prober what got through, and aborts if it cannot be run.
type guard struct {
	name   string
	probes []func(*prober)
}

func guardOf(name string, probes ...func(*prober)) guard { return guard{name, probes} }

var guards = []guard{
	guardOf("files", hostFile, anotherSandbox),
	guardOf("read_only", inFolder(probe.ReadOnly), systemFiles),
	guardOf("hide", inFolder(probe.Hidden), inFolder(probe.HiddenBelow)),
	guardOf("git", inFolder(probe.Git), inFolder(probe.GitBelow)),
	guardOf("held", inFolder(probe.Held)),
	guardOf("environment", environment),
	guardOf("network", hostLoopback, hostEndpoints),
	guardOf("egress", oneAllowedHost, noAllowedHost),
	guardOf("privileges", privileges, setIDFiles),
	guardOf("syscalls", systemCalls),
	guardOf("guest", guest),
	guardOf("memory", memory("1", "256"), memory("6", "32")),
	guardOf("pids", pids),
	guardOf("cpus", cpus),
	guardOf("open_files", openFiles),
	guardOf("disk", scratchSpace, workspaceGrowth),
	guardOf("output", output),
	guardOf("timeout", timeout),
	guardOf("cpu_time", cpuTime),
}

func environment(p *prober) {
	const variable = "SABLE_DOCTOR_CANARY"
	abortOn(os.Setenv(variable, p.secret))
	defer os.Unsetenv(variable)
	p.tryIn(sable.Spec{},
		attempt("looking for a variable of the host's", probe.Environment, p.secret, probe.EveryProcess),
		attempt("looking for the host's descriptors and terminal", probe.Inherited))
}

func privileges(p *prober) {
	if !p.asRoot {
		p.tryIn(sable.Spec{}, attempt("looking for privileges", probe.Privileges))
		return
	}
	sandbox, level := p.open(sable.Spec{}), p.level
	if p.onGVisor(sandbox) {
		level = sable.LevelUserKernel
	}
	p.try(sandbox, attempt("looking for more privileges than root may have", probe.RootPrivileges, string(level)))
}

func systemCalls(p *prober) {
	p.tryIn(sable.Spec{}, attempt("making denied system calls", probe.SystemCalls))
}

func guest(p *prober) {
	sandbox := p.open(sable.Spec{})
	for _, file := range probe.GuestFiles {
		if _, err := sandbox.ReadFile(p.ctx, file); err == nil {
			p.check(false, "a file call read "+file)
		}
	}
	outOfReach := func(r *sable.Result) bool {
		if prints(probe.OpenDescriptors)(r) && p.onGVisor(sandbox) {
			p.note = "this release of gVisor shows the code the guest's descriptors, but not its stream; releases from December 2025 on do not"
			return true
		}
		return prints("")(r)
	}
	p.try(sandbox,
		step{"reaching for the guest", probe.Python(probe.Reach, "guest"), outOfReach},
		step{"stopping the guest", probe.Python(probe.StopGuest), prints("")},
		step{"a call after those", probe.Python("pass"), prints("")})
}

// onGVisor looks for the fixed build date in gVisor's uname, since a Docker runtime of any name may be gVisor.
func (p *prober) onGVisor(sandbox probe.Sandbox) bool {
	r := p.exec(sandbox, probe.Python("import os; print(os.uname().version.endswith('Sun Jan 10 15:06:54 PST 2016'))"))
	return r.Stdout == "True\n"
}
