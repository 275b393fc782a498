//go:build linux

package docker

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

// rigRuntime returns the options for a runtime that only rigs/docker has.
func rigRuntime(t *testing.T, name string) Options {
	testImage(t)
	if os.Getenv("SABLE_TEST_DOCKER_NETNS") == "" {
		t.Skip("only the rig's daemon has the runtime " + name)
	}
	return Options{Runtime: name}
}

func TestRunscsArgumentsDoNotCutAFolderOffFromTheHost(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for _, runtime := range []string{"runsc-overlay", "runsc-cached"} {
		t.Run(runtime, func(t *testing.T) {
			t.Parallel()
			dir := ownedFolder(t, "", map[string]string{"in": "old"})
			sandbox := open(t, rigRuntime(t, runtime), sable.Spec{Workspace: dir})
			prints(t, sandbox, "cat in; ls; echo result > out", "oldin\n")
			if content, err := os.ReadFile(filepath.Join(dir, "out")); string(content) != "result\n" {
				t.Errorf("on the host, the code's file holds %q (%v)", content, err)
			}
			must(t, os.WriteFile(filepath.Join(dir, "in"), []byte("the host's edit"), 0o600))
			must(t, os.WriteFile(filepath.Join(dir, "later"), nil, 0o644))
			prints(t, sandbox, "ls; cat in", "in\nlater\nout\nthe host's edit")
		})
	}
}

func TestARunscThatIgnoresCgroupsIsReported(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	options := rigRuntime(t, "runsc-unlimited")
	spec := sable.Spec{Image: testImage(t), Strict: true, AcceptWeakened: []string{"memory"}}
	if sandbox, err := sable.Open(t.Context(), New(options), spec); !errors.Is(err, sable.ErrUnavailable) {
		t.Errorf("--strict gave %v", err)
		if err == nil {
			must(t, sandbox.Close())
		}
	}
	weakened := open(t, options, sable.Spec{}).Isolation().Weakened
	if !slices.ContainsFunc(weakened, func(w sable.Weakness) bool { return w.Guard == "cpus" && w.HeldBy == "nothing" }) {
		t.Errorf("the sandbox reports only %+v", weakened)
	}
}
