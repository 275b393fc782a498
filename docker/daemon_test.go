//go:build linux

package docker

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/system"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/protocol"
)

// standIn is a daemon for what the test daemon cannot be. It starts nothing, and keeps what it is asked to create.
type standIn struct {
	info   system.Info
	podman bool
	gives  string // the runtime that containers get, if not the one asked for

	mu      sync.Mutex
	created *container.CreateRequest
	live    int
	// early is set if a sandbox was created before the guest was looked for.
	early, looked bool
}

func listed(r system.Runtime) system.RuntimeWithStatus { return system.RuntimeWithStatus{Runtime: r} }

func newStandIn() *standIn {
	return &standIn{info: system.Info{
		OSType: "linux", Architecture: runtime.GOARCH, DefaultRuntime: "runc",
		Runtimes: map[string]system.RuntimeWithStatus{
			"runc": listed(system.Runtime{Path: "runc"}), "a-kata": listed(system.Runtime{Type: "io.containerd.kata-qemu.v2"}), "sandboxed": listed(system.Runtime{Path: "/opt/runsc"}), "runsc": listed(system.Runtime{Path: "/usr/bin/crun"}),
		},
	}}
}

func (s *standIn) open(t *testing.T, named string, floor sable.Level) error {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch path := strings.TrimPrefix(r.URL.Path, "/v1.44"); {
		case path == "/_ping":
			w.Header().Set("Api-Version", "1.44")
			if s.podman {
				w.Header().Set("Libpod-Api-Version", "5.0.0")
			}
		case path == "/info":
			_ = json.NewEncoder(w).Encode(s.info)
		case path == "/containers/create":
			var request container.CreateRequest
			_ = json.NewDecoder(r.Body).Decode(&request)
			if request.OpenStdin {
				s.created, s.early = &request, s.early || !s.looked
			}
			s.live = 1
			fmt.Fprint(w, "{}")
		case r.Method == http.MethodHead:
			s.looked = true
			w.Header().Set("X-Docker-Container-Path-Stat", "e30=") // {}
		case r.Method == http.MethodDelete:
			s.live = 0
		case strings.HasSuffix(path, "/attach"):
			http.Error(w, `{"message": "as far as it goes"}`, http.StatusInternalServerError)
		case strings.HasPrefix(path, "/containers/sable-") && s.gives == "" && s.created != nil:
			_ = json.NewEncoder(w).Encode(s.created)
		default:
			fmt.Fprintf(w, `{"Id": "sha256:1", "Mountpoint": "/volume", "HostConfig": {"Runtime": %q}}`, s.gives)
		}
	}))
	defer server.Close()
	_, err := sable.Open(t.Context(), New(Options{Host: "tcp://" + server.Listener.Addr().String(), Runtime: named}), sable.Spec{Isolation: floor})
	if s.live != 0 {
		t.Error("a container was left")
	}
	return err
}

func TestWhatIsSentForKata(t *testing.T) {
	for _, c := range []struct {
		named, want string
		floor       sable.Level
	}{{"", "a-kata", sable.LevelVM}, {"a-kata", "a-kata", ""}, {"io.containerd.kata.v2", "io.containerd.kata.v2", sable.LevelVM}} {
		s := newStandIn()
		if err := s.open(t, c.named, c.floor); !strings.Contains(fmt.Sprint(err), "as far as it goes") {
			t.Fatalf("%+v: %v", c, err)
		}
		h := s.created.HostConfig
		got := fmt.Sprintln(h.Runtime, h.NetworkMode, h.ReadonlyRootfs, h.CapDrop, h.SecurityOpt, h.Memory>>20, h.CPUQuota, s.created.User, *h.Init)
		if want := c.want + " none true [ALL] [no-new-privileges] 768 100000 60900:60900 false\n"; got != want {
			t.Errorf("sent %swant %s", got, want)
		}
	}
}

func TestWhatIsSentForPodman(t *testing.T) {
	s := newStandIn()
	s.podman = true
	if err := s.open(t, "", ""); !strings.Contains(fmt.Sprint(err), "as far as it goes") {
		t.Fatal(err)
	}
	if s.early {
		t.Error("the guest volume came second, so Podman would have made folders in place of its files")
	}
	for _, dir := range []string{"/run", "/var/tmp"} {
		if options := s.created.HostConfig.Tmpfs[dir]; !strings.Contains(options, ",size=") {
			t.Errorf("%s has the options %q, so Podman would not cap it", dir, options)
		}
	}
}

func TestARuntimesLevelIsItsPrograms(t *testing.T) {
	d := &daemon{info: newStandIn().info}
	d.info.Runtimes["old-kata"] = listed(system.Runtime{Path: "/usr/bin/kata-runtime"})
	d.info.Runtimes["katana"] = listed(system.Runtime{Path: "/usr/bin/katana"})
	for name, want := range map[string]sable.Level{
		"runc": "container", "runsc": "container", "katana": "container", "io.containerd.other.v1": "container",
		"sandboxed": "user-kernel", "io.containerd.runsc.v1": "user-kernel", "a-kata": "vm", "old-kata": "vm", "io.containerd.kata.v2": "vm",
	} {
		if got := d.levelOf(name); got != want {
			t.Errorf("%s gives %s, want %s", name, got, want)
		}
	}
}

func TestNoWeakerRuntimeIsTaken(t *testing.T) {
	for want, c := range map[string]struct {
		named  string
		floor  sable.Level
		change func(*standIn)
	}{
		"gives container isolation, not user-kernel": {"runsc", sable.LevelUserKernel, func(*standIn) {}},
		`no runtime named "absent"`:                  {"absent", "", func(*standIn) {}},
		"no runtime that gives vm":                   {"", sable.LevelVM, func(s *standIn) { delete(s.info.Runtimes, "a-kata") }},
		`chose the runtime "runc"`:                   {"sandboxed", "", func(s *standIn) { s.gives = "runc" }},
		"podman --runtime sandboxed":                 {"sandboxed", "", func(s *standIn) { s.podman = true }},
		"runs windows/":                              {"", "", func(s *standIn) { s.info.OSType = "windows" }},
	} {
		s := newStandIn()
		c.change(s)
		err := s.open(t, c.named, c.floor)
		if !strings.Contains(fmt.Sprint(err), want) || !errors.Is(err, sable.ErrUnavailable) && !errors.Is(err, sable.ErrUnsupported) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTheGuestIsForTheDaemonsArchitecture(t *testing.T) {
	s, other := newStandIn(), map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	s.info.Architecture = other
	if err := s.open(t, "", ""); !strings.Contains(fmt.Sprint(err), "sable-guest-"+other) || s.created != nil {
		t.Errorf("got %v", err)
	}
}

func TestOnlyALimitThatIsFoundCounts(t *testing.T) {
	const ceiling = 1<<30 + protocol.GuestMemory
	plan := &backend.Plan{Memory: 1<<30 + 1, CPUs: 0.255, Pids: 8}
	rootless := &daemon{podman: true, info: system.Info{SecurityOptions: []string{"name=rootless"}}}
	runc := &layout{daemon: rootless, plan: plan, level: sable.LevelContainer}
	runsc := &layout{daemon: &daemon{}, plan: plan, level: sable.LevelUserKernel}
	for name, c := range map[string]struct {
		on       *layout
		seen     protocol.Cgroup
		recorded container.Resources
		want     limitSet
	}{
		"rounded":             {runc, protocol.Cgroup{Memory: ceiling, NoSwap: true, Pids: 40, CPUQuota: 26000, CPUPeriod: cpuPeriod}, container.Resources{}, allLimits},
		"swap is allowed":     {runc, protocol.Cgroup{Memory: ceiling}, container.Resources{}, limitSet{memory: true}},
		"only on record":      {runc, protocol.Cgroup{}, runc.resources(allLimits), limitSet{}},
		"a session's cgroup":  {runc, protocol.Cgroup{Memory: 8 << 30, NoSwap: true, Pids: 4915, CPUQuota: protocol.Unlimited, CPUPeriod: cpuPeriod}, container.Resources{}, limitSet{}},
		"Docker dropped some": {runsc, protocol.Cgroup{}, container.Resources{Memory: ceiling + 1, MemorySwap: -1}, limitSet{memory: true}},
		"Docker kept all":     {runsc, protocol.Cgroup{}, runsc.resources(allLimits), allLimits},
		"nobody can tell":     {&layout{daemon: rootless, plan: plan, level: sable.LevelUserKernel}, protocol.Cgroup{}, runsc.resources(allLimits), limitSet{}},
	} {
		if got := c.on.held(c.seen, c.recorded); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
