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

	"github.com/sable/sable"
	"github.com/sable/sable/internal/engine"
	"github.com/sable/sable/internal/wall"
)

// standIn is a daemon for what the test daemon cannot be. It starts nothing, and keeps what it is asked to create.
type standIn struct {
	info   engine.Info
	podman bool
	gives  string // the runtime that containers get, if not the one asked for

	mu      sync.Mutex
	created *engine.Container
	live    int
	// early is set if a sandbox was created before the kit was looked for.
	early, looked bool
}

func newStandIn() *standIn {
	return &standIn{info: engine.Info{
		OSType: "linux", Architecture: runtime.GOARCH, DefaultRuntime: "runc", MemoryLimit: true, SwapLimit: true, PidsLimit: true, CPUQuota: true,
		Runtimes: map[string]engine.Runtime{
			"runc": {Path: "runc"}, "a-kata": {Type: "io.containerd.kata-qemu.v2"}, "sandboxed": {Path: "/opt/runsc"}, "runsc": {Path: "/usr/bin/crun"},
		},
	}}
}

func (s *standIn) open(t *testing.T, named string, floor sable.Level) error {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch path := strings.TrimPrefix(r.URL.Path, "/v1.44"); {
		case path == "/_ping":
			if w.Header().Set("Api-Version", "1.44"); s.podman {
				w.Header().Set("Libpod-Api-Version", "5.0.0")
			}
		case path == "/info":
			_ = json.NewEncoder(w).Encode(s.info)
		case path == "/containers/create":
			var container engine.Container
			if _ = json.NewDecoder(r.Body).Decode(&container); container.OpenStdin {
				s.created, s.early = &container, s.early || !s.looked
			}
			s.live = 1
		case r.Method == http.MethodHead:
			s.looked = true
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
		got := fmt.Sprintln(h.Runtime, h.NetworkMode, h.ReadonlyRootfs, h.CapDrop, h.SecurityOpt, h.Memory>>20, h.CPUQuota, s.created.User)
		if want := c.want + " none true [ALL] [no-new-privileges] 768 100000 60900:60900\n"; got != want {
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
		t.Error("the kit came second, so Podman would have made folders in place of its files")
	}
	for _, dir := range []string{"/run", "/var/tmp"} {
		if options := s.created.HostConfig.Tmpfs[dir]; !strings.HasPrefix(options, "ro,") {
			t.Errorf("%s has the options %q, so Podman would make it writable", dir, options)
		}
	}
}

func TestARuntimesLevelIsItsPrograms(t *testing.T) {
	d := &daemon{info: newStandIn().info}
	d.info.Runtimes["old-kata"] = engine.Runtime{Path: "/usr/bin/kata-runtime"}
	d.info.Runtimes["katana"] = engine.Runtime{Path: "/usr/bin/katana"}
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

func TestLimitsThatTheDaemonWouldDropAreReported(t *testing.T) {
	l := layout{daemon: &daemon{}, plan: &wall.Plan{Memory: 1 << 30, CPUs: 1.5, Pids: 8}, level: sable.LevelContainer}
	l.limit()
	var got []string
	for _, w := range l.info.Weakened {
		got = append(got, fmt.Sprint(w.Guard, " ", w.HeldBy, " ", w.Bounded))
	}
	duties := l.info.Duties
	if strings.Join(got, ", ") != "memory watchdog false, pids rlimit true, cpus affinity true" || !duties.WatchMemory || !duties.LimitPids || duties.Cores != 2 {
		t.Errorf("got %q and %+v", got, duties)
	}
}
