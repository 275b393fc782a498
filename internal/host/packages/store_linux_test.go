package packages

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

var testKey = Key{Want: Want{Kind: Pip, Requirements: []string{"a"}}, Image: "host"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

func newStore(t *testing.T) *Store {
	t.Setenv("SABLE_HOME", t.TempDir())
	s, err := Open()
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func recordOf(identity, backend string) Record {
	return Record{ID: testKey.ID(identity), Key: testKey, Origin: Origin{Backend: backend}}
}

func writes(text string) func(string) error {
	return func(dir string) error { return os.WriteFile(dir+"/file", []byte(text), 0o600) }
}

func holds(t *testing.T, layer *LayerRef, want string) {
	t.Helper()
	if layer == nil {
		t.Fatalf("there is no layer with %q", want)
	}
	t.Cleanup(layer.Release)
	if got, err := os.ReadFile(layer.Mount.Host + "/file"); string(got) != want {
		t.Errorf("the layer has %q (%v), want %q", got, err, want)
	}
}

func wantBuilds(t *testing.T, s *Store, want int) {
	t.Helper()
	keys, _ := filepath.Glob(s.dir + "/*")
	if found, _ := filepath.Glob(s.dir + "/*/*"); len(found) != want || len(keys) != min(want, 1) {
		t.Errorf("the store has %q and %q, want %d builds", keys, found, want)
	}
}

func TestConcurrentFirstUsesFillOnce(t *testing.T) {
	s := newStore(t)
	const users = 8
	var fills atomic.Int32
	var all, waiting sync.WaitGroup
	waiting.Add(users - 1)
	for range users {
		all.Go(func() {
			must(t, s.Install(t.Context(), recordOf("", ""), waiting.Done, func(dir string) error {
				fills.Add(1)
				waiting.Wait()
				if s.Acquire(testKey, "", "") != nil {
					t.Error("the layer can be had before it is whole")
				}
				return writes("once")(dir)
			}))
		})
	}
	all.Wait()
	holds(t, s.Acquire(testKey, "", ""), "once")
	if fills.Load() != 1 {
		t.Errorf("it was filled %d times", fills.Load())
	}
}

func TestAFailureLeavesNothingAndAWaiterCanGiveUp(t *testing.T) {
	s := newStore(t)
	err := s.Install(t.Context(), recordOf("", ""), nil, func(dir string) error {
		ctx, cancel := context.WithCancel(t.Context())
		return errors.Join(writes("half")(dir), s.Install(ctx, recordOf("", ""), cancel, nil))
	})
	wantBuilds(t, s, 0)
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestRefreshAndRemovalSpareRunningSandboxes(t *testing.T) {
	s, r, refresh := newStore(t), recordOf("", ""), Refreshing(t.Context())
	must(t, s.Install(t.Context(), r, nil, writes("old")))
	running := s.Acquire(testKey, r.ID, "")
	if s.Install(refresh, r, nil, func(string) error { return fs.ErrInvalid }) == nil || len(s.List()) != 1 {
		t.Errorf("a failed refresh left %v", s.List())
	}
	must(t, s.Install(refresh, r, nil, writes("new")))
	holds(t, running, "old")
	wantInvalid(t, "removal", s.Remove(r.ID), "in use")
	next := s.Acquire(testKey, r.ID, "")
	holds(t, next, "new")
	next.Release()
	running.Release()

	killed := filepath.Join(s.keyDir(testKey), testKey.ID("killed")+".9", filesFolder)
	must(t, os.MkdirAll(killed, 0o700))
	s.sweep()
	wantBuilds(t, s, 1)
	must(t, s.Remove(r.ID))
	wantBuilds(t, s, 0)
}

func TestTheGuessPrefersTheBackEndsOwnAndThenTheLastUsed(t *testing.T) {
	s := newStore(t)
	for _, backend := range []string{"native", "docker"} {
		must(t, s.Install(t.Context(), recordOf(backend, backend), nil, writes(backend)))
	}
	holds(t, s.Acquire(testKey, "", "native"), "native")
	for _, last := range []string{"native", "docker"} {
		layer := s.Acquire(testKey, testKey.ID(last), "")
		holds(t, layer, last)
		layer.Use()
		holds(t, s.Acquire(testKey, "", "gvisor"), last)
	}
}

func TestNoLinkOfAnInstallScriptIsFollowed(t *testing.T) {
	s, outside := newStore(t), folder(t, map[string]string{"canary-1.dist-info/a": "", "lock": `{"packages": {"bin": {"version": "canary"}}}`})
	must(t, os.Chmod(outside, 0o700))
	plant := func(dir string) error {
		return errors.Join(os.Symlink(outside, dir+"/site-packages"), os.Symlink(outside, dir+"/node_modules"), os.Symlink(outside+"/lock", dir+"/package-lock.json"),
			os.Mkdir(dir+"/bin", 0o700), os.WriteFile(dir+"/bin/a", []byte("abc"), 0o700|fs.ModeSetuid), writes("")(dir))
	}
	npm := recordOf("", "")
	npm.Kind = NPM
	wantInvalid(t, "a link for node_modules", s.Install(t.Context(), npm, nil, plant), "no folder of packages")
	must(t, s.Install(t.Context(), recordOf("", ""), nil, plant))
	layer := s.Acquire(testKey, "", "")
	holds(t, layer, "")
	for file, want := range map[string]fs.FileMode{outside: 0o700, layer.Mount.Host: 0o755, layer.Mount.Host + "/bin/a": 0o755, layer.Mount.Host + "/file": 0o644} {
		if info, err := os.Stat(file); err != nil || info.Mode()&^fs.ModeDir != want {
			t.Errorf("%s: got %v, %v; want %v", file, info.Mode(), err, want)
		}
	}
	if r := s.List()[0]; r.Size != 3 || len(r.Installed) > 0 {
		t.Errorf("the record is %+v", r)
	}
}

func TestTheLayersOfScriptsHaveABound(t *testing.T) {
	s, count, size := newStore(t), maxTransient, maxTransientSize
	t.Cleanup(func() { maxTransient, maxTransientSize = count, size })
	clock := time.Unix(1e9, 0)
	use := func(name string, transient bool) *LayerRef {
		key := Key{Want: Want{Kind: Pip, Requirements: []string{name}}}
		must(t, s.Install(t.Context(), Record{ID: key.ID(""), Key: key, Transient: transient}, nil, writes("")))
		layer := s.Acquire(key, "", "")
		holds(t, layer, "")
		clock = clock.Add(time.Minute)
		must(t, os.Chtimes(filepath.Join(layer.dir, recordFile), clock, clock))
		return layer
	}
	left := func(want ...string) {
		t.Helper()
		var got []string
		for _, r := range s.List() {
			got = append(got, r.Requirements...)
		}
		if !reflect.DeepEqual(sorted(got), want) {
			t.Errorf("the layers are %q, want %q", got, want)
		}
	}
	maxTransient = 2
	use("named", false).Release()
	kept := use("kept", true)
	kept.Keep()
	kept.Release()
	running := use("running", true)
	for _, name := range []string{"a", "b", "a", "c"} {
		use(name, true).Release()
	}
	left("a", "c", "kept", "named", "running")
	running.Release()
	maxTransientSize = entryCost // empty files count too
	use("d", true).Release()
	left("d", "kept", "named")
}

// What this release stores, every later one must find.
func TestTheFormatOfTheStore(t *testing.T) {
	const build = "packages/v1/07c74e5cc7d0cd1affd7702f920257a0/51ace3523d70813902201a006c6dd085.1/"
	t.Setenv("SABLE_HOME", folder(t, map[string]string{
		build + "lock": "", build + "files/file": "kept",
		build + "record.json": `{"kind":"pip","requirements":["a"],"image":"host","backend":"native","isolation":"container","installed":["a 1"],"size":4}`,
	}))
	s, err := Open()
	must(t, err)
	holds(t, s.Acquire(testKey, testKey.ID("stamp"), ""), "kept")
	if r := s.List()[0]; !reflect.DeepEqual(r.Key, testKey) || r.Backend != "native" || r.Installed[0] != "a 1" {
		t.Errorf("the record is %+v", r)
	}
}
