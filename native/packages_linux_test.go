package native_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/launcher"
	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/host/packages"
	"github.com/sable/sable/internal/host/packages/indextest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

// rented says that it is someone else's machine, where layers are kept out of the root folder.
type rented struct {
	backend.Backend
	imageID string
}

func (b rented) Capabilities() backend.Capabilities {
	can := b.Backend.Capabilities()
	can.Level = string(sable.LevelHosted)
	return can
}

func (b rented) Start(ctx context.Context, plan *backend.Plan) (backend.Instance, error) {
	in, err := b.Backend.Start(ctx, plan)
	if err == nil {
		details := &in.(*launcher.Instance).Details
		details.Level, details.ImageID = string(sable.LevelHosted), b.imageID
	}
	return in, err
}

func rent(imageID string) sable.Backend {
	backends, _ := backend.Candidates(native.New())
	return backend.Only(rented{backends[0], imageID})
}

func TestPackagesOfAScriptWhereTheRootIsClosed(t *testing.T) {
	testenv.Slow(t)
	testenv.Program(t, "npm")
	t.Setenv("SABLE_HOME", t.TempDir())
	var index indextest.Index
	index.Wheel("tiny", "1.0", map[string]string{"tiny.py": ""})
	index.NPM("tiny", nil, map[string]string{"index.js": "module.exports = __dirname"})
	for name, value := range indextest.Env(fmt.Sprint("http://localhost:", egresstest.NewSite(t, &index).Port), "") {
		t.Setenv(name, value)
	}
	const source = `# /// script
# dependencies = ["tiny"]
# ///
import subprocess, tiny
print(tiny.__file__)
subprocess.run(["node", "-e", "import('tiny').then(m => console.log(m.default, require('tiny')))"])`
	spec := sable.Spec{Packages: sable.Packages{ScriptDeps: true, NPM: []string{"tiny"}}, Limits: sable.Limits{Timeout: 4 * time.Minute}}
	r, err := sable.Run(t.Context(), rent("first"), spec, sable.Code{Source: source})
	if want := "/tmp/python_modules/site-packages/tiny.py\n/tmp/node_modules/tiny /tmp/node_modules/tiny\n"; err != nil || r.Stdout != want {
		t.Errorf("got %+v, %v", r, err)
	}
	wantTransient(t, 1)

	// The image's name comes to mean another image, and then the first again.
	spec.Packages = sable.Packages{Pip: []string{"tiny"}}
	for _, id := range []string{"second", "first"} {
		r, err := sable.Run(t.Context(), rent(id), spec, sable.Code{Source: "import tiny"})
		if err != nil || r.ExitCode != 0 || index.Downloads("tiny-") != 2 {
			t.Errorf("on the %s image: %+v, %v, after %d downloads", id, r, err, index.Downloads("tiny-"))
		}
	}
	wantTransient(t, 0)
}

func wantTransient(t *testing.T, want int) {
	t.Helper()
	store, err := packages.Existing()
	if got := slices.DeleteFunc(store.List(), func(r packages.Record) bool { return !r.Transient }); err != nil || len(got) != want {
		t.Errorf("the transient layers are %+v (%v), want %d", got, err, want)
	}
}
