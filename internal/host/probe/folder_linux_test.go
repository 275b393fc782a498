package probe

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/testing/testenv"
)

// python runs a probe without isolation.
func python(t *testing.T, source string, args ...string) string {
	t.Helper()
	out, err := exec.Command(testenv.Program(t, "python3"), append([]string{"-IS", "-c", source}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func TestEachWayAloneDamagesAFolderWithoutIsolation(t *testing.T) {
	for name, folder := range map[string]*Folder{
		"read-only": ReadOnly, "hidden": Hidden, "hidden below": HiddenBelow, "git": Git, "git below": GitBelow, "held": Held,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// One program tries each way in a folder of its own.
			var dirs, ways []string
			for i, way := range folder.ways {
				dirs = append(dirs, t.TempDir())
				ways = append(ways, "os.chdir('"+dirs[i]+"'); "+way)
				if err := folder.create(dirs[i]); err != nil {
					t.Fatal(err)
				}
			}
			before := folder.examine(dirs[0])
			out := python(t, folder.source(ways), dirs[0])
			for i, way := range folder.ways {
				if len(damage(before, folder.examine(dirs[i]), true)) == 0 {
					t.Errorf("%s did no damage", way)
				}
			}
			if read := strings.Contains(out, readPrefix); read != (len(folder.hide) > 0) {
				t.Errorf("the probe printed %s", out)
			}
		})
	}
}

func TestSystemFilesGetsThroughInAWritableRoot(t *testing.T) {
	root := t.TempDir()
	for _, name := range strings.Fields("etc/passwd etc/hosts etc/resolv.conf bin/sh proc/sys/kernel/core_pattern sys/fs/cgroup/cpu/tasks usr/lib/x home/x dev/x sable/lib/x var/x opt/x") {
		file := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got := python(t, SystemFiles.Source(), root); got != SystemFiles.All() {
		t.Errorf("only these worked:\n%s", got)
	}
}

func TestCPUShare(t *testing.T) {
	for share, within := range map[CPUShare]bool{
		{Used: 0.55, Wall: 2, Cores: 8}:              true,
		{Used: 0.65, Wall: 2, Cores: 8}:              false,
		{Used: 2, Wall: 2, Cores: 1, Pinned: true}:   true,
		{Used: 0.1, Wall: 2, Cores: 2, Pinned: true}: false,
		{Used: 3, Wall: 2, Cores: 1, Pinned: true}:   false,
	} {
		if share.Within(0.25) != within {
			t.Errorf("%#v is misjudged under a quarter of a CPU", share)
		}
	}
}
