package gate_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func TestACallSeesTheHostsNewFilesWhileSomethingWatches(t *testing.T) {
	testenv.That(t, backend.CanGate(), "access to /dev/fuse")
	dir := t.TempDir()
	box, err := sable.Open(t.Context(), native.New(), sable.Spec{Workspace: dir})
	if err != nil {
		t.Fatal(err)
	}
	defer box.Close()
	run := func(source string) {
		t.Helper()
		if r, err := box.Run(t.Context(), sable.Code{Source: source}); err != nil || r.Status != sable.StatusOK {
			t.Fatalf("%v: %+v", err, r)
		}
	}
	run("import ctypes, os; c = ctypes.CDLL(None); assert c.inotify_add_watch(c.inotify_init(), b'/workspace', 0x100) > 0")
	for round := range 3 {
		for i := range 20 {
			if err := os.WriteFile(fmt.Sprintf("%s/%d-%d.txt", dir, round, i), nil, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		run(fmt.Sprintf("for i in range(20000): os.stat(f'/workspace/%d-{i %% 20}.txt')", round))
	}
}
