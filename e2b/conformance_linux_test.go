package e2b

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"testing"
	"time"

	"github.com/sable/sable/internal/api/client/clienttest"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/testing/conformance"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// The template is larger than any that the suite asks for, as a vendor's must be.
const config = `
templates:
  default: &default
    limits: {memory: 2g, cpus: 2, pids_limit: 1024, ulimit: nofile=4096}
    strict: false
    writable_root: false
  root: {<<: *default, writable_root: true}
  open: {<<: *default, %s}
tenants:
  tests: {templates: [default, open, root], max_sandboxes: 256, max_memory: 512g, rate: 100000}
  full: {max_sandboxes: 1}
server: {max_memory: 1024g, queue_timeout: 1ms}
`

// service is `sable serve`, and one tenant's key.
type service struct {
	*testing.T
	*clienttest.Server
	config, key string
}

// serve takes the network settings of the template "open".
func serve(t *testing.T, network string) *service {
	dir := t.TempDir()
	server, err := clienttest.Serve(testenv.CLI(), dir, fmt.Sprintf(config, network))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := server.Stop(); err != nil {
			t.Error(err)
		}
	})
	return (&service{T: t, Server: server, config: dir + "/sable.yaml"}).as("tests")
}

func (s *service) as(tenant string) *service {
	key, err := s.Key(tenant)
	if err != nil {
		s.Fatal(err)
	}
	return &service{s.T, s.Server, s.config, key}
}

func (s *service) call(method, path string, answer any) error {
	request, _ := http.NewRequest(method, s.URL+path, nil)
	request.Header.Set("X-Api-Key", s.key)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("%s %s: %s", method, path, response.Status)
	} else if answer == nil {
		return nil
	}
	return json.NewDecoder(response.Body).Decode(answer)
}

type listed struct {
	SandboxID string
	EndAt     time.Time
}

func (s *service) find(name string) (found []listed) {
	if err := s.call(http.MethodGet, "/v2/sandboxes?metadata="+url.QueryEscape(nameKey+"="+name), &found); err != nil {
		s.Error(err)
	}
	return found
}

// These tell the copies of this program that the suite starts where the server is.
const urlVariable, keyVariable = "SABLE_TEST_E2B_URL", "SABLE_TEST_E2B_KEY"

func TestConformance(t *testing.T) {
	target := conformance.Target{Only: conformance.Engine}
	owner := os.Getenv(urlVariable) != ""
	if !owner {
		s := serve(t, "")
		t.Setenv(urlVariable, s.URL)
		t.Setenv(keyVariable, s.key)
		target.Leftovers = func(id string) (left []string) {
			for _, sandbox := range s.find("sable-" + id) {
				left = append(left, "the remote sandbox "+sandbox.SandboxID)
			}
			return left
		}
	}
	b := newBackend(Options{APIKey: os.Getenv(keyVariable), APIURL: os.Getenv(urlVariable), SandboxURL: os.Getenv(urlVariable)})
	if owner { // one is killed, and the suite waits for the lifetime of its sandbox to pass
		b.Lifetime, b.Renewal = 10*time.Second, 500*time.Millisecond
	}
	target.Backend = backend.Only(b)
	conformance.Run(t, target)
}
