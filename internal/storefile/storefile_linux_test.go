package storefile

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"testing"

	"github.com/sable/sable/internal/filelock"
)

func want(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestASharedLockKeepsOnlyExclusiveOnesOut(t *testing.T) {
	path := t.TempDir() + "/lock"
	_, err := Share(path)
	want(t, "sharing what is missing", err, fs.ErrNotExist)
	want(t, "creating it", os.WriteFile(path, nil, 0o600), nil)
	first, err := Share(path)
	want(t, "sharing", err, nil)
	second, err := Share(path)
	want(t, "sharing again", err, nil)
	first.Close()

	_, err = TryLock(path)
	want(t, "trying", err, filelock.ErrLocked)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = Lock(ended, path)
	want(t, "giving up", err, context.Canceled)
	want(t, "waiting", Await(t.Context(), func() error {
		defer second.Close()
		f, err := TryLock(path)
		f.Close()
		return err
	}), nil)
}

func TestALockOnARemovedFileIsRefused(t *testing.T) {
	path := t.TempDir() + "/lock"
	_, err := open(path, os.O_RDWR|os.O_CREATE, func(*os.File) error {
		return errors.Join(os.Remove(path), os.WriteFile(path, nil, 0o600))
	})
	want(t, "with another file of that name", err, fs.ErrNotExist)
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
