package lockfile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
)

func want(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestASharedLockKeepsOnlyExclusiveOnesOut(t *testing.T) {
	path := t.TempDir() + "/lock"
	_, err := Share(t.Context(), path)
	want(t, "sharing what is missing", err, fs.ErrNotExist)
	want(t, "creating it", os.WriteFile(path, nil, 0o600), nil)
	first, err := Share(t.Context(), path)
	want(t, "sharing", err, nil)
	second, err := Share(t.Context(), path)
	want(t, "sharing again", err, nil)
	first.Close()

	_, err = TryLock(path)
	want(t, "trying", err, ErrLocked)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = Lock(ended, path)
	want(t, "giving up", err, context.Canceled)
	go second.Close()
	f, err := Lock(t.Context(), path)
	want(t, "waiting", err, nil)
	_, err = Share(ended, path)
	want(t, "giving up on sharing", err, context.Canceled)
	f.Close()
}

func TestALockOnARemovedFileIsRefused(t *testing.T) {
	path := t.TempDir() + "/lock"
	f, err := os.Create(path)
	want(t, "creating it", err, nil)
	defer f.Close()
	want(t, "removing it", os.Remove(path), nil)
	want(t, "with no file of that name", TryLockFile(f), fs.ErrNotExist)
	want(t, "creating another", os.WriteFile(path, nil, 0o600), nil)
	want(t, "with another file of that name", TryLockFile(f), fs.ErrNotExist)
}

func TestOnlyFilesThatNobodyHoldsAreAbandoned(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"v1-live", "v1-dead", "v2-dead"} {
		f, err := Own(dir + "/" + name)
		want(t, "owning", err, nil)
		defer f.Close()
		if name != "v1-live" {
			f.Close()
		}
	}
	for range 2 { // the first sweep leaves it for the second
		var found []string
		for name, f := range Abandoned(dir, "v1-") {
			found = append(found, name)
			_, err := TryLock(f.Name())
			want(t, "a second sweeper", err, ErrLocked)
		}
		if !slices.Equal(found, []string{"dead"}) {
			t.Errorf("found %q", found)
		}
	}
}

func TestAnOwnerOutlastsTheSweeperThatTookItsNewFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := t.TempDir() + "/folder/lock"
		sweeper, err := Own(path)
		want(t, "sweeping", err, nil)
		go func() {
			synctest.Wait() // until the owner has found the file locked
			RemoveWithFolder(sweeper)
		}()
		owner, err := Own(path)
		want(t, "owning", err, nil)
		defer owner.Close()
		_, err = Own(path)
		want(t, "a second owner", err, ErrLocked)
	})
}

func TestNoSweepTakesTheFileOfALiveOwner(t *testing.T) {
	dir := t.TempDir()
	ctx, stop := context.WithCancel(t.Context())
	var sweepers sync.WaitGroup
	defer sweepers.Wait()
	defer stop()
	for range 2 {
		sweepers.Go(func() {
			for ctx.Err() == nil {
				for _, f := range Abandoned(dir, "") {
					_ = Remove(f)
				}
			}
		})
	}
	for range 2000 {
		f, err := Own(dir + "/lock")
		want(t, "owning", err, nil)
		_, err = TryLock(dir + "/lock")
		want(t, "locking the name while it is owned", err, ErrLocked)
		want(t, "removing", Remove(f), nil)
	}
}

func TestAFailedReplacementLeavesTheOldContent(t *testing.T) {
	dir := t.TempDir()
	want(t, "replacing", Replace(dir+"/file", dir+"/temp", []byte("old")), nil)
	want(t, "with no place to write", Replace(dir+"/file", dir+"/no/temp", []byte("new")), fs.ErrNotExist)
	entries, _ := os.ReadDir(dir)
	if got, _ := os.ReadFile(dir + "/file"); string(got) != "old" || len(entries) != 1 {
		t.Errorf("got %q among %v", got, entries)
	}
}
