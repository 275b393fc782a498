package cache

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func fill(f *os.File) error {
	_, err := f.WriteString("whole")
	return err
}

func TestOneCallerBuilds(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	if err := Ensure(t.Context(), path, nil, func(f *os.File) error { return errors.Join(fill(f), io.ErrShortWrite) }); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("a failed build gave %v", err)
	}
	var builds atomic.Int32
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			err := Ensure(t.Context(), path, nil, func(f *os.File) error { builds.Add(1); return fill(f) })
			if data, _ := os.ReadFile(path); err != nil || string(data) != "whole" {
				t.Errorf("got %q, %v", data, err)
			}
		})
	}
	all.Wait()
	if builds.Load() != 1 {
		t.Errorf("it was built %d times", builds.Load())
	}
}

func TestABuildOutlastsEmptyingAndAWaiterCanLeave(t *testing.T) {
	dir := t.TempDir()
	if err := Ensure(t.Context(), dir+"/file", nil, func(f *os.File) error {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if err := Ensure(ctx, dir+"/file", nil, fill); !errors.Is(err, context.Canceled) {
			t.Errorf("the waiter got %v", err)
		}
		return errors.Join(Empty(dir), fill(f))
	}); err != nil {
		t.Error(err)
	}
}

func TestPruneKeepsWhatIsUsed(t *testing.T) {
	dir, old := t.TempDir(), time.Now().Add(-2*unused)
	for _, name := range []string{"/forgotten", "/used"} {
		if err := errors.Join(Ensure(t.Context(), dir+name, nil, fill), os.Chtimes(dir+name, old, old), os.WriteFile(dir+name+".part", nil, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	err := Ensure(t.Context(), dir+"/used", nil, nil)
	Prune(dir)
	if left, _ := filepath.Glob(dir + "/*[^k]"); err != nil || !slices.Equal(left, []string{dir + "/used"}) {
		t.Errorf("got %q, %v", left, err)
	}
}
