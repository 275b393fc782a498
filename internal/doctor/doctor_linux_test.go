package doctor

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testneed"
)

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
			cmd := exec.Command("sh", append([]string{"-c", `"$@"; exit`, "sh", python, "-c", shortened(p.source)}, bait.args()...)...)
			cmd.Dir, cmd.Stdout = dir, stdout
			result := &sable.Result{Status: sable.StatusOK}
			if cmd.Run() != nil {
				result.Status = sable.StatusError
			}
			printed, _ := os.ReadFile(stdout.Name())
			result.Stdout = string(printed)
			if yama, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); p.guard == "guest" && len(yama) > 0 && yama[0] != '0' && os.Geteuid() != 0 {
				t.Skip("Yama keeps a process from its parent's memory with no wall too")
			}
			if guard := judge(p.guard, p.held(result, bait), result); guard.State != Fails {
				t.Errorf("got %+v from %+v", guard, result)
			}
		})
	}
}

var shortened = strings.NewReplacer("sleep(10)", "sleep(0.1)", "sleep(5)", "sleep(0.1)", "< 5:", "< 0.3:").Replace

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
