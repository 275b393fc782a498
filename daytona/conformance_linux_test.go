package daytona

import (
	"net/http/httptest"
	"os"
	"testing"

	"github.com/sable/sable/daytona/internal/standin"
	"github.com/sable/sable/internal/testing/conformance"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	standin.Main()
	testenv.Main(m)
}

// serve starts a stand-in, and returns it with the URL of its root.
func serve(t *testing.T) (*standin.Server, string) {
	testenv.That(t, os.Geteuid() == 0, "root, for the stand-in's containers")
	service := standin.New()
	server := httptest.NewServer(service)
	t.Cleanup(func() {
		if err := service.Close(); err != nil {
			t.Error(err)
		}
		server.Close()
	})
	return service, server.URL
}

// urlVariable tells the copies of this program that the suite starts where the stand-in is.
const urlVariable = "SABLE_TEST_DAYTONA_URL"

func conform(t *testing.T, snapshot string, only ...string) {
	target := conformance.Target{Image: snapshot, Only: only}
	if os.Getenv(urlVariable) == "" {
		service, url := serve(t)
		t.Setenv(urlVariable, url)
		target.Leftovers = func(id string) []string {
			if _, found := service.End("sable-" + id); !found {
				return nil
			}
			service.Hasten("sable-" + id)
			return []string{"the remote sandbox"}
		}
	}
	target.Backend = New(Options{APIKey: standin.Key, APIURL: os.Getenv(urlVariable) + "/api"})
	conformance.Run(t, target)
}

func TestConformance(t *testing.T) {
	testenv.Program(t, "sudo")
	conform(t, "", conformance.Engine...)
}

func TestConformanceWithoutSudo(t *testing.T) {
	testenv.Slow(t)
	conform(t, standin.Unprivileged, "limits/memory", "limits/pids", "limits/cpus", "containment/guest_is_out_of_reach",
		"containment/only_scratch_is_writable", "mounts/workspace_changes_reach_the_host")
}

// conformInPart is for a snapshot that cannot pass the whole suite, as its weakened guards say:
// names are looked up only by the proxy, and the folders are not all the usual ones.
func conformInPart(t *testing.T, snapshot string, only ...string) {
	t.Setenv("SABLE_TEST_WHOLE", "")
	conform(t, snapshot, only...)
}

func TestConformanceWithoutNamespaces(t *testing.T) {
	testenv.Slow(t)
	conformInPart(t, standin.Locked, "limits/memory", "limits/pids", "containment/guest_is_out_of_reach", "containment/no_privileges",
		"containment/no_inherited_descriptor_or_terminal", "mounts/workspace_changes_reach_the_host")
}

// Here the workspace is not at /workspace, and the code has the user of the vendor's daemon.
func TestConformanceWithTheLeast(t *testing.T) {
	testenv.Slow(t)
	conformInPart(t, standin.Least, "limits/pids", "limits/disk_covers_all_scratch", "containment/guest_is_out_of_reach", "containment/no_privileges",
		"mounts/workspace_changes_reach_the_host", "mounts/read_only_and_writable", "files/net_difference", "clients/curl", "packages", "review")
}
