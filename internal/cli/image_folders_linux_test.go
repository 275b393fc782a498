package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/host/image/imagetest"
	"github.com/sable/sable/internal/testing/testenv"
	"github.com/sable/sable/native"
)

func storeImage(t *testing.T, name string, img v1.Image) {
	t.Helper()
	if got := runCLI(string(imagetest.Save(map[string]v1.Image{name: img})), "image", "import", "-", name); got.status != 0 {
		t.Fatal(got)
	}
	t.Cleanup(func() { runCLI("", "image", "rm", name) })
}

func TestWhatAnImageHasInScratchFoldersIsThere(t *testing.T) {
	storeImage(t, "furnished", imagetest.Furnished())
	for _, backend := range []string{"native", "gvisor"} {
		t.Run(backend, func(t *testing.T) {
			if backend == "gvisor" {
				testenv.Slow(t)
				testenv.Program(t, "runsc")
			}
			got := runCLI("", "exec", "--json", "--timeout=5m", "--backend", backend, "--image=furnished", "--", "/bin/sh", "-c", imagetest.FurnishedProbe)
			var result struct {
				Stdout string
				Files  []struct{ Path string }
			}
			if err := json.Unmarshal([]byte(got.stdout), &result); err != nil || result.Stdout != imagetest.FurnishedAnswer ||
				fmt.Sprint(result.Files) != "[{/workspace/own} {/workspace/src/new}]" {
				t.Errorf("got %+v", got)
			}
		})
	}
	t.Run("a pool", func(t *testing.T) {
		spec := sable.Spec{Image: "furnished", Limits: sable.Limits{Timeout: sable.Unlimited}}
		pool, err := sable.NewPool(t.Context(), native.New(), spec, sable.PoolOptions{Size: 1})
		if err != nil {
			t.Fatal(err)
		}
		defer pool.Close() //nolint:errcheck // the tests of pools check that
		for range 2 {
			sandbox, err := sable.Open(t.Context(), pool.Backend(), spec)
			if err != nil {
				t.Fatal(err)
			}
			r, err := sandbox.Exec(t.Context(), sable.Command{Argv: []string{"/bin/sh", "-c", imagetest.FurnishedProbe}})
			if closeErr := sandbox.Close(); err != nil || closeErr != nil || r.Stdout != imagetest.FurnishedAnswer {
				t.Errorf("got %+v, %v, %v", r, err, closeErr)
			}
		}
	})
	t.Run("mounts cover it", func(t *testing.T) {
		for at, want := range map[string]string{"/workspace": "* src/* profile\n", "/workspace/src": "closed fixed key link own roots same src src/* profile\n"} {
			dir := t.TempDir()
			got := runCLI("", "exec", "--timeout=5m", "--image=furnished", "-v", dir+":"+at+":rw", "--", "/bin/sh", "-c", "read -r p <~/.profile; echo * src/* $p")
			if left, _ := os.ReadDir(dir); got.stdout != want || len(left) > 0 {
				t.Errorf("%s: got %+v, and the host has %v", at, got, left)
			}
		}
	})
	t.Run("too large", func(t *testing.T) {
		storeImage(t, "crowded", imagetest.Image(imagetest.Shell(), imagetest.Tar("tmp/big="+strings.Repeat("x", 200<<10))))
		got := runCLI("", "exec", "--image=crowded", "--disk=128k", "--", "/bin/sh", "-c", "echo ran")
		if got.stdout != "" || !strings.Contains(got.stderr, "give a larger --disk, or --writable-root") {
			t.Errorf("got %+v", got)
		}
	})
}
