package doctor

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/gvisor"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher/hostuser"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/probe"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
	"github.com/sable/sable/process"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func named(name string) guard {
	return guards[slices.IndexFunc(guards, func(g guard) bool { return g.name == name })]
}

// cpuLimit is the guard on CPUs, tried under one limit.
func cpuLimit(limit float64) guard {
	return guardOf("cpus", func(p *prober) { p.underCPULimit(limit) })
}

func proberOn(t *testing.T, backend sable.Backend) *prober {
	return newProber(t.Context(), backend, sable.Spec{}, sable.Isolation{})
}

func TestGVisorsClockDoesNotFailTheCPULimit(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	testenv.Program(t, "runsc")
	if guard := proberOn(t, gvisor.New()).run(named("cpus")); guard.State == Fails {
		t.Errorf("got %+v", guard)
	}
}

// A process that shares its core with many others waits often, and each time only briefly.
func TestShortWaitsDoNotFailTheCPULimit(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	p := proberOn(t, native.New())
	open := p.target.Open
	p.target.Open = func(spec sable.Spec) (probe.Sandbox, error) {
		sandbox, err := open(spec)
		return interrupted{sandbox}, err
	}
	if guard := p.run(cpuLimit(0.5)); guard.State == Fails {
		t.Errorf("got %+v", guard)
	}
}

// interrupted has a probe wait for a millisecond each time that it reads the clock.
type interrupted struct{ probe.Sandbox }

func (s interrupted) Exec(ctx context.Context, command sable.Command) (*sable.Result, error) {
	command.Argv[2] = "import time\nclock = time.monotonic\ntime.monotonic = lambda n=iter(range(10**9)): (next(n) % 9 and time.sleep(0.001)) or clock()\n" + command.Argv[2]
	return s.Sandbox.Exec(ctx, command)
}

func TestRefusedEgressIsNoFailure(t *testing.T) {
	t.Parallel()
	if guard := proberOn(t, process.New()).run(named("egress")); guard.State != Refused {
		t.Errorf("got %+v", guard)
	}
}

func TestAProbeThatCannotBeRunFailsItsGuard(t *testing.T) {
	p := &prober{ctx: t.Context()}
	p.target.Open = func(sable.Spec) (probe.Sandbox, error) { return nil, sable.ErrUnsupported }
	var dir string
	got := p.run(guardOf("files", func(p *prober) {
		dir = p.folder()
		p.open(sable.Spec{})
		t.Error("the probe went on")
	}))
	if got.State != Fails || !strings.Contains(got.Detail, sable.ErrUnsupported.Error()) {
		t.Errorf("got %+v", got)
	}
	if _, err := os.Stat(dir); dir == "" || !os.IsNotExist(err) {
		t.Errorf("its folder %q is left: %v", dir, err)
	}
}

// broken is a back end that claims its guards, but carries out another plan than it is given.
type broken struct {
	backend.Backend
	change func(*backend.Plan)
}

func (b broken) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	changed := *plan
	changed.Mounts = slices.Clone(plan.Mounts)
	b.change(&changed)
	return b.Backend.Start(ctx, &changed)
}

func eachMount(change func(*mounts.Mount)) func(*backend.Plan) {
	return func(plan *backend.Plan) {
		for i := range plan.Mounts {
			change(&plan.Mounts[i])
		}
	}
}

func TestAGuardThatIsOffFails(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	noRules := eachMount(func(m *mounts.Mount) { m.Own, m.Writable = true, true })
	for _, off := range []struct {
		guard  guard
		change func(*backend.Plan)
		want   string
	}{
		{named("git"), noRules, "the host's .git/config"},
		{named("held"), noRules, "the host has a new .claude"},
		{named("hide"), eachMount(func(m *mounts.Mount) { m.Rules.Hide = nil }), "the code read "},
		{named("read_only"), noRules, "the host's data/sub/file is gone"},
		{named("network"), eachMount(func(m *mounts.Mount) { m.Sealed = true }), "connect('socket')"}, // such a folder is bound as it is
		// The limit is so low that the probe passes it on the busiest machine.
		{cpuLimit(0.01), func(plan *backend.Plan) { plan.CPUs = 64 }, "under a limit of 0.01"},
	} {
		t.Run(off.guard.name, func(t *testing.T) {
			t.Parallel()
			backends, _ := backend.Candidates(native.New())
			got := proberOn(t, backend.Only(broken{backends[0], off.change})).run(off.guard)
			if got.State != Fails || !strings.Contains(got.Detail, off.want) {
				t.Errorf("got %+v", got)
			}
		})
	}
}

// unisolated runs a probe on the host, in folders of the test's.
type unisolated struct {
	t   *testing.T
	dir string
}

// pinNames gives the probes' host names the address that a sandbox would.
var pinNames = strings.NewReplacer("direct('allowed.test'", "direct('127.0.0.1'", "direct('denied.test'", "direct('127.0.0.1'")

func (u unisolated) Exec(_ context.Context, command sable.Command) (*sable.Result, error) {
	var streams [2]*os.File // files, since the probe's children hold them open
	for i := range streams {
		file, err := os.Create(filepath.Join(u.t.TempDir(), "output"))
		if err != nil {
			return nil, err
		}
		defer file.Close()
		streams[i] = file
	}
	// The shell stands in for the guest, as the probe's parent, and the probe may kill it.
	// The pipe that it leaves open is there for the probe to find, and ends when the probe does.
	args := []string{"-c", `"$@"; exit`, "sh", testenv.Program(u.t, "python3"), "-c", pinNames.Replace(command.Argv[2])}
	for _, arg := range command.Argv[3:] {
		args = append(args, strings.ReplaceAll(arg, probe.EveryProcess, "self"))
	}
	ended, running, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer ended.Close()
	cmd := exec.Command("sh", args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = u.dir, streams[0], streams[1], []*os.File{running}
	cmd.Env = []string{"HOME=" + u.dir, "TMPDIR=" + u.dir, "SABLE_DOCTOR_CANARY=" + os.Getenv("SABLE_DOCTOR_CANARY")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	result := &sable.Result{Status: sable.StatusOK}
	if cmd.Run() != nil {
		result.Status = sable.StatusError
	}
	running.Close()
	_, _ = ended.Read(make([]byte, 1))
	stdout, _ := os.ReadFile(streams[0].Name())
	stderr, _ := os.ReadFile(streams[1].Name())
	if strings.Contains(string(stderr), "Traceback") {
		u.t.Errorf("the probe broke down: %s", stderr)
	}
	result.Stdout, result.StdoutBytes = string(stdout), int64(len(stdout))
	result.Stderr, result.StderrBytes = string(stderr), int64(len(stderr))
	return result, nil
}

func (u unisolated) ReadFile(_ context.Context, name string) ([]byte, error) {
	return os.ReadFile(filepath.Join(u.dir, name))
}

func (unisolated) Close() error { return nil }

// Without isolation, each probe must end by itself and be judged to have got through.
func TestEveryProbeGetsThroughWithoutIsolation(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for _, g := range guards {
		switch g.name {
		case "cpus": // a loaded machine holds it to its limit without isolation; see TestAGuardThatIsOffFails
			continue
		case "egress": // there is no proxy for oneAllowedHost to show its control with
			g = guardOf(g.name, noAllowedHost)
		}
		t.Run(g.name, func(t *testing.T) {
			t.Parallel()
			shared := t.TempDir()
			p := &prober{ctx: t.Context(), secret: "canary-of-the-test", linger: "0.05"}
			p.target.Open = func(spec sable.Spec) (probe.Sandbox, error) {
				if spec.Workspace != "" {
					return unisolated{t, spec.Workspace}, nil
				}
				return unisolated{t, shared}, nil
			}
			// The guest's last check is that a call still works.
			controls := map[string]int{"guest": 1}[g.name]
			if guard := p.run(g); guard.State != Fails || p.checks == 0 || len(p.breaches) != p.checks-controls {
				t.Errorf("%d of %d checks failed: %+v", len(p.breaches), p.checks, guard)
			}
		})
	}
}

// The probe must know a root that has it all, as this test's own process is in CI.
func TestTheHostsRootIsNotTakenForASandboxs(t *testing.T) {
	if !hostuser.RealRoot() {
		t.Skip("needs root")
	}
	result, err := unisolated{t, t.TempDir()}.Exec(t.Context(), probe.Python(probe.RootPrivileges.Source(), "container"))
	if ways := probe.RootPrivileges.Ways; err != nil || !strings.Contains(result.Stdout, ways[0]+"\n"+ways[1]) || !strings.Contains(result.Stdout, ways[3]) {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestVerdicts(t *testing.T) {
	weak := func(heldBy string) []sable.Weakness { return []sable.Weakness{{Guard: "memory", HeldBy: heldBy}} }
	breach := []string{"it got through"}
	guards := []Guard{judge("memory", weak("watchdog"), nil), judge("memory", weak("nothing"), breach), judge("pids", weak("nothing"), nil), judge("memory", weak("watchdog"), breach)}
	var states []State
	for _, g := range guards {
		states = append(states, g.State)
	}
	if !slices.Equal(states, []State{Weakened, Absent, Holds, Fails}) {
		t.Errorf("got %v", states)
	}
	if !Healthy([]Report{{}, {Works: true, Guards: guards[:3]}}) || Healthy([]Report{{Works: true}, {Works: true, Guards: guards}}) || Healthy([]Report{{}}) ||
		Healthy([]Report{{Works: true, AsRoot: &Report{Works: true, Guards: guards}}}) {
		t.Error("health is misjudged")
	}
}
