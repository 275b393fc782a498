//go:build linux

package docker

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	goarchive "github.com/moby/go-archive"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

// These tests make the test daemon behave as other engines do, with a proxy that
// changes requests and answers. The containers and their cgroups are real.

// disguise serves the test daemon through front, and returns the address.
func disguise(t *testing.T, front func(w http.ResponseWriter, r *http.Request, daemon http.Handler)) string {
	testImage(t)
	socket := strings.TrimPrefix(os.Getenv("DOCKER_HOST"), "unix://")
	daemon := &httputil.ReverseProxy{
		Rewrite:  func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", "docker" },
		ErrorLog: log.New(io.Discard, "", 0),
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { front(w, r, daemon) }))
	t.Cleanup(server.Close)
	return "tcp://" + server.Listener.Addr().String()
}

func passOn(w http.ResponseWriter, r *http.Request, daemon http.Handler) { daemon.ServeHTTP(w, r) }

// docker29 passes on only what Docker 29.7's own library unpacks from an archive.
func docker29(t *testing.T) string {
	testImage(t)
	testenv.That(t, os.Geteuid() == 0, "root, to unpack an archive with its owners")
	return disguise(t, func(w http.ResponseWriter, r *http.Request, daemon http.Handler) {
		if r.Method == http.MethodPut {
			dir := t.TempDir()
			err := goarchive.UntarUncompressed(r.Body, dir, nil)
			if err == nil {
				r.Body, err = goarchive.TarWithOptions(dir, &goarchive.TarOptions{})
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			r.ContentLength = -1
		}
		daemon.ServeHTTP(w, r)
	})
}

func TestVolumesAreTheUsersOnDocker29(t *testing.T) {
	t.Parallel()
	dir, inner := ownedFolder(t, "", map[string]string{"f": "outer "}), ownedFolder(t, "", map[string]string{"f": "inner "})
	sandbox := open(t, Options{Host: docker29(t)}, sable.Spec{
		Workspace: dir, Limits: sable.Limits{Disk: 1 << 30}, // too large for memory, so that /tmp and the home are volumes too
		Mounts: []sable.Mount{{Host: inner, Guest: "/tmp/a/b"}, {Host: inner + "/f", Guest: "/etc/single"}},
	})
	prints(t, sandbox, "cat f /tmp/a/b/f /etc/single; echo made > new; stat -c '%U %a' /tmp /tmp/a ~", "outer inner inner user 1777\nuser 755\nuser 755\n")
	must(t, sandbox.Close())
	if content, _ := os.ReadFile(filepath.Join(dir, "new")); string(content) != "made\n" || len(leftovers(t, sandbox.ID())) > 0 {
		t.Errorf("the host has %q, and the daemon %q", content, leftovers(t, sandbox.ID()))
	}
}

// podman is Podman 5.8 on cgroup v2, whose /info denies limits that it can set.
type podman struct {
	rootless bool
	listed   []string // the controllers that its own /libpod/info lists
	refused  []string // the limits with which its runtime does not start a container
	ignored  []string // the limits that it takes and does not set

	failStart atomic.Bool
}

func (p *podman) serve(w http.ResponseWriter, r *http.Request, daemon http.Handler) {
	w.Header().Set("Libpod-Api-Version", "5.8.2")
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/libpod/info"):
		_ = json.NewEncoder(w).Encode(map[string]any{"host": map[string]any{"cgroupControllers": p.listed}})
	case strings.HasSuffix(path, "/info"):
		answer, info := httptest.NewRecorder(), map[string]any{}
		daemon.ServeHTTP(answer, r)
		_ = json.Unmarshal(answer.Body.Bytes(), &info)
		info["CgroupVersion"], info["MemoryLimit"], info["PidsLimit"], info["SwapLimit"], info["CpuCfsQuota"] = "2", true, true, false, false
		if p.rootless {
			info["SecurityOptions"] = []string{"name=rootless"}
		}
		_ = json.NewEncoder(w).Encode(info)
	case strings.HasSuffix(path, "/containers/create"):
		text, _ := io.ReadAll(r.Body)
		if bytes.Contains(text, []byte(`"Healthcheck":{}`)) {
			http.Error(w, `{"message": "must define a healthcheck command for all healthchecks"}`, http.StatusInternalServerError)
			return
		}
		var container map[string]any
		_ = json.Unmarshal(bytes.ReplaceAll(text, []byte(",U,notmpcopyup"), []byte(",uid=60900,gid=60900")), &container)
		host := container["HostConfig"].(map[string]any)
		p.failStart.Store(slices.ContainsFunc(p.refused, func(limit string) bool { return host[limit] != nil && host[limit] != 0.0 }))
		for _, limit := range p.ignored {
			delete(host, limit)
		}
		text, _ = json.Marshal(container)
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(text)), int64(len(text))
		daemon.ServeHTTP(w, r)
	case strings.HasSuffix(path, "/start") && p.failStart.Load():
		http.Error(w, `{"message": "crun: the requested cgroup controller is not available"}`, http.StatusInternalServerError)
	default:
		daemon.ServeHTTP(w, r)
	}
}

// limitsOf says what holds the limits that the cgroup does not hold alone.
func limitsOf(sandbox *sable.Sandbox) string {
	var list []string
	for _, w := range sandbox.Isolation().Weakened {
		if w.Guard != "disk" {
			list = append(list, fmt.Sprint(w.Guard, " ", w.HeldBy))
		}
	}
	slices.Sort(list)
	return strings.Join(list, ", ")
}

func TestPodmansLimitsHoldWhateverItsInfoSays(t *testing.T) {
	t.Parallel()
	sandbox := open(t, Options{Host: disguise(t, new(podman).serve)}, sable.Spec{Strict: true, Limits: sable.Limits{Memory: 256 << 20, CPUs: 0.5, Disk: 1 << 20}})
	got := cli(t, "inspect", namePrefix+sandbox.ID(), "--format", "{{.HostConfig.CPUQuota}} {{.HostConfig.MemorySwap}}") + " " + limitsOf(sandbox)
	if want := "50000 536870912 memory watchdog"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLimitsThatDoNotHoldAreReported(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const none = "cpus affinity, memory watchdog, pids rlimit"
	all := []string{"Memory", "MemorySwap", "PidsLimit", "CpuQuota", "CpuPeriod"}
	for name, c := range map[string]struct {
		daemon *podman
		want   string
	}{
		"taken and not set":    {&podman{ignored: all}, none},
		"no cpu controller":    {&podman{rootless: true, listed: []string{"memory", "pids"}, refused: []string{"CpuQuota"}}, "cpus affinity, memory watchdog"},
		"no cgroup of its own": {&podman{rootless: true, listed: []string{"memory", "pids"}, refused: all}, none},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options := Options{Host: disguise(t, c.daemon.serve)}
			sandbox := open(t, options, sable.Spec{})
			prints(t, sandbox, "nproc", "1\n")
			if limitsOf(sandbox) != c.want {
				t.Errorf("got %s, want %s", limitsOf(sandbox), c.want)
			}
			if c.want != none {
				return
			}
			strict, err := sable.Open(t.Context(), New(options), sable.Spec{Image: testImage(t), Strict: true})
			if err == nil {
				err = errors.Join(errors.New("it started"), strict.Close())
			}
			if !strings.Contains(err.Error(), "memory") {
				t.Errorf("with Strict: %v", err)
			}
		})
	}
}

// This test and the next are for mistakes of Podman, when DOCKER_HOST is its service.
func TestAnImagesFilesStayOutOfACopiedFolder(t *testing.T) {
	t.Parallel()
	dir := ownedFolder(t, "", map[string]string{"own": ""})
	sandbox := open(t, Options{Host: disguise(t, passOn)}, sable.Spec{Mounts: []sable.Mount{{Host: dir, Guest: "/etc/apt", Writable: true}}})
	prints(t, sandbox, "touch /etc/apt/new; ls -A /etc/apt", "new\nown\n")
	must(t, sandbox.Close())
	if found, _ := filepath.Glob(dir + "/*"); len(found) != 2 {
		t.Errorf("the host has %q", found)
	}
}

func TestPodmanIsSentNoPathThatItWouldSplit(t *testing.T) {
	t.Parallel()
	spec := sable.Spec{Image: testImage(t), Mounts: []sable.Mount{{Host: ownedFolder(t, "", nil), Guest: "/data,ro=false"}}}
	sandbox, err := sable.Open(t.Context(), New(Options{Host: disguise(t, new(podman).serve)}), spec)
	if err == nil {
		must(t, sandbox.Close())
	}
	if !errors.Is(err, sable.ErrUnsupported) {
		t.Errorf("got %v", err)
	}
}
