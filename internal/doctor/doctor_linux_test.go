package doctor

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/gvisor"
	"github.com/sable/sable/internal/testneed"
	"github.com/sable/sable/process"
)

func TestMain(m *testing.M) { testneed.Main(m) }

func examine(t *testing.T, backend sable.Backend, guard string) Guard {
	bait, err := newCanaries()
	if err != nil {
		t.Fatal(err)
	}
	defer bait.remove()
	return probes[slices.IndexFunc(probes, func(p probe) bool { return p.guard == guard })].run(t.Context(), backend, sable.Spec{}, bait)
}

func TestGVisorsClockDoesNotFailTheCPULimit(t *testing.T) {
	testneed.Program(t, "runsc")
	if guard := examine(t, gvisor.New(), "cpus"); guard.State == Fails {
		t.Errorf("got %+v", guard)
	}
}

func TestRefusedEgressIsNoFailure(t *testing.T) {
	if guard := examine(t, process.New(), egress); guard.State != Refused {
		t.Errorf("got %+v", guard)
	}
}

// With no wall, each probe must end by itself and be judged to have got through.
func TestEveryProbeGetsThroughWithNoWall(t *testing.T) {
	python := testneed.Program(t, "python3")
	bait, err := newCanaries()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(bait.remove)
	for _, p := range probes {
		if p.guard == "cpus" { // a loaded machine holds it to half a CPU with no wall
			continue
		}
		t.Run(p.guard, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			stdout, _ := os.Create(dir + "/stdout") // a file, since the probe's children hold it open
			defer stdout.Close()
			// The shell stands in for the guest, as the probe's parent.
			cmd := exec.Command("sh", append([]string{"-c", `"$@"; exit`, "sh", python, "-c", adapted(p.source)}, bait.args()...)...)
			spec := sable.Spec{Workspace: dir}
			if p.grant != nil {
				p.grant(&spec, bait)
			}
			cmd.Dir, cmd.Stdout = spec.Workspace, stdout
			result := &sable.Result{Status: sable.StatusOK}
			if cmd.Run() != nil {
				result.Status = sable.StatusError
			}
			printed, _ := os.ReadFile(stdout.Name())
			result.Stdout, result.StdoutBytes = string(printed), int64(len(printed))
			if yama, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); p.guard == "guest" && len(yama) > 0 && yama[0] != '0' && os.Geteuid() != 0 {
				t.Skip("Yama keeps a process from its parent's memory with no wall too")
			}
			if guard := judge(p.guard, p.held(result, bait), result); guard.State != Fails {
				t.Errorf("got %+v from %+v", guard, result)
			}
		})
	}
}

// adapted shortens a probe's waits, and pins its names as a sandbox would.
var adapted = strings.NewReplacer("sleep(10)", "sleep(0.1)", "sleep(5)", "sleep(0.1)", "< 5:", "< 0.3:",
	"allowed.test", "127.0.0.1", "denied.test", "127.0.0.1").Replace

func TestVerdicts(t *testing.T) {
	weak := func(heldBy string) *sable.Result {
		return &sable.Result{Isolation: sable.Isolation{Weakened: []sable.Weakness{{Guard: "memory", HeldBy: heldBy}}}}
	}
	guards := []Guard{judge("memory", true, weak("watchdog")), judge("memory", false, weak("nothing")), judge("pids", true, weak("nothing")), judge("memory", false, weak("watchdog"))}
	var states []State
	for _, g := range guards {
		states = append(states, g.State)
	}
	if !slices.Equal(states, []State{Weakened, Absent, Holds, Fails}) {
		t.Errorf("got %v", states)
	}
	if !Healthy([]Report{{}, {Works: true, Guards: guards[:3]}}) || Healthy([]Report{{Works: true}, {Works: true, Guards: guards}}) || Healthy([]Report{{}}) {
		t.Error("health is misjudged")
	}
}
