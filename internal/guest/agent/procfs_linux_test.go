package agent

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// The code chooses its name, and so a part of the line in /proc/PID/stat.
func TestAProcessCannotForgeItsStatWithItsName(t *testing.T) {
	forged := filepath.Join(t.TempDir(), "x) Z 1 1 (")
	must(t, os.Symlink(testenv.Program(t, "sh"), forged))
	cmd := exec.Command(forged, "-c", "read line || :")
	stdin, err := cmd.StdinPipe()
	must(t, err)
	must(t, cmd.Start())
	eventually(t, "it has the name", func() bool {
		return slices.Contains(readSmall("/proc/"+strconv.Itoa(cmd.Process.Pid)+"/comm"), 'Z')
	})
	if info, ok := readStat(cmd.Process.Pid); !ok || info.parent != os.Getpid() || info.zombie || info.threads != 1 {
		t.Errorf("got %+v", info)
	}
	stdin.Close()
	must(t, cmd.Wait())
}

func TestDescendantsComeAfterTheirParents(t *testing.T) {
	all := []procInfo{{pid: 2, parent: 9}, {pid: 3, parent: 1}, {pid: 4, parent: 3}, {pid: 5, parent: 1}, {pid: 9, parent: 5}, {pid: 10, parent: 2}}
	var got []int
	for _, info := range descendants(all, 5) {
		got = append(got, info.pid)
	}
	if want := []int{9, 2, 10}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
