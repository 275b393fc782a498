package e2b

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/hosted"
	"github.com/sable/sable/internal/backend/hosted/hostedtest"
	"github.com/sable/sable/internal/host/egress/egresstest"
	"github.com/sable/sable/internal/protocol/egressmsg"
	"github.com/sable/sable/internal/testing/testenv"
)

func backendAt(url, key string) *hosted.Backend {
	return newBackend(Options{APIKey: key, APIURL: url, SandboxURL: url})
}

// refusedIf is the case in which the service's answers are changed, and Sable will not use the sandbox.
func refusedIf(pattern, with, words string) func(*hostedtest.Case) {
	return func(c *hostedtest.Case) {
		c.Rewrite(pattern, with)
		c.RefusedBeforeAnyCode(words)
	}
}

// fetch goes by the proxy of the server's own sandbox, which is on the loopback that the code shares.
const fetch = `import sys, urllib.request as u
try: u.build_opener(u.ProxyHandler({"http": "` + egressmsg.ProxyAddr + `"})).open(sys.argv[1]); print("fetched")
except OSError: print("refused")`

func TestFaults(t *testing.T) {
	testenv.Slow(t)
	site := egresstest.NewSite(t, egresstest.Content(), "api.test")
	address := fmt.Sprintf("http://api.test:%d/hello", site.Port)
	s := serve(t, fmt.Sprintf(`allow_hosts: ["api.test:%d"], add_hosts: ["api.test:127.0.0.1"]`, site.Port))
	control := exec.Command(testenv.CLI(), "run", "--template", "open", "--config", s.config, "-c", fetch, "--", address)
	if out, err := control.CombinedOutput(); err != nil || string(out) != "fetched\n" {
		t.Fatalf("the template does not open the network: %v\n%s", err, out)
	}
	full := s.as("full")
	only, err := sable.Open(t.Context(), backend.Only(backendAt(s.URL, full.key)), sable.Spec{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = only.Close() })

	const closed = `"allowInternetAccess": ?false`
	hostedtest.Run(t, hostedtest.Service{
		URL: s.URL, Key: s.key, FullKey: full.key, KeyVariable: "E2B_API_KEY", Backend: backendAt,
		Environment: func(url, key string) []string {
			return []string{"E2B_API_URL=" + url, "E2B_SANDBOX_URL=" + url, "E2B_API_KEY=" + key}
		},
		End: func(name string) (time.Time, bool) {
			for _, sandbox := range s.find(name) {
				return sandbox.EndAt, true
			}
			return time.Time{}, false
		},
		Destroy: func(name string) error {
			return s.call(http.MethodDelete, "/sandboxes/"+s.find(name)[0].SandboxID, nil)
		},
		Requests: map[hostedtest.Kind]string{
			hostedtest.Create: "POST (/v2)?/sandboxes", hostedtest.Find: "GET /v2/sandboxes", hostedtest.Renew: "POST .*/timeout",
			hostedtest.Upload: "POST /files", hostedtest.Stream: "POST /process.Process/(Start|Connect)", hostedtest.Delete: "DELETE .*",
		},
		Cases: map[string]func(*hostedtest.Case){
			"network_stays_on":         refusedIf(closed, `"allowInternetAccess":true`, "did not turn the sandbox's network off"),
			"network_is_not_spoken_of": refusedIf(closed, `"other":false`, "did not turn the sandbox's network off"),
			"network_has_exceptions":   refusedIf(`}\s*$`, `,"network":{"allowOut":["example.test"]}}`, "did not turn the sandbox's network off"),
			"lifetime_is_ignored":      refusedIf(`"endAt"`, `"other"`, "no lifetime"),
			"sandbox_has_no_token":     refusedIf(`"envdAccessToken"`, `"other"`, "no access token"),
			"server_has_only_the_first_routes": func(c *hostedtest.Case) {
				c.Always(func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
					switch {
					case r.Method == http.MethodPost && strings.HasPrefix(r.URL.Path, "/v2/"):
						hostedtest.Refuse(http.StatusNotFound, `{"code":404,"message":"validation error: method not allowed"}`)(w, r, pass)
					case r.URL.Path == "/sandboxes": // its answer is lost, so that connect is used too
						body, _ := io.ReadAll(r.Body)
						r.Body = io.NopCloser(bytes.NewReader(body))
						if !bytes.Contains(body, []byte(`"secure":true`)) {
							c.Errorf("%s asks for no access token", body)
						}
						hostedtest.AfterTheFact(hostedtest.Refuse(http.StatusBadGateway, ""))(w, r, pass)
					default:
						pass.ServeHTTP(w, r)
					}
				})
				c.Open()
			},
			"mount_that_cannot_be_placed": func(c *hostedtest.Case) {
				c.Spec.Mounts = []sable.Mount{{Host: c.TempDir(), Guest: "/data"}}
				_ = c.Fails(sable.ErrInvalid, "/data", "beneath /workspace")
			},
			"mount_is_placed_with_sudo": func(c *hostedtest.Case) {
				c.Spec.Image, c.Spec.Mounts = "root", []sable.Mount{{Host: c.TempDir(), Guest: "/data"}}
				c.Prints(c.Open(), "ls -d /data", "/data\n")
			},
			"single_file_is_copied_back": func(c *hostedtest.Case) {
				file := c.TempDir() + "/f"
				if err := os.WriteFile(file, []byte("old "), 0o644); err != nil {
					c.Fatal(err)
				}
				c.Spec.Mounts = []sable.Mount{{Host: file, Guest: "/tmp/f", Writable: true}}
				c.Prints(c.Open(), "printf new >> /tmp/f", "")
				if got, err := os.ReadFile(file); string(got) != "old new" {
					c.Errorf("the host's file has %q: %v", got, err)
				}
			},
			"servers_own_way_out_is_closed": func(c *hostedtest.Case) {
				c.Spec.Image, c.Spec.Strict = "open", true // its relay is no daemon, so strict accepts it
				c.Prints(c.Open(), "python3 -c '"+fetch+"' "+address, "refused\n")
				if len(site.Requests()) != 1 {
					c.Errorf("the site had %d requests, and one was the control", len(site.Requests()))
				}
			},
			"key_goes_only_to_the_api": func(c *hostedtest.Case) {
				c.Always(func(w http.ResponseWriter, r *http.Request, pass http.Handler) {
					if toSandbox := r.Header.Get("E2b-Sandbox-Id") != ""; toSandbox == (r.Header.Get("X-Api-Key") != "") {
						c.Errorf("%s is for the sandbox: %v, and has the key: %[2]v", r.URL.Path, toSandbox)
					}
					pass.ServeHTTP(w, r)
				})
				c.Open()
			},
		},
	})
}

// No request is sent here: some of these addresses are the vendor's.
func TestWhereRequestsGo(t *testing.T) {
	for _, try := range []struct{ apiURL, sandboxURL, domain, granted, api, envd string }{
		{api: "https://api.e2b.app", envd: "https://sandbox.e2b.app"},
		{granted: "eu.test", api: "https://api.e2b.app", envd: "https://49983-id.eu.test"},
		{domain: "own.test", api: "https://api.own.test", envd: "https://49983-id.own.test"},
		{apiURL: "http://a.test/", sandboxURL: "http://b.test/", granted: "c.test", api: "http://a.test", envd: "http://b.test"},
		{apiURL: "http://a.test", api: "http://a.test", envd: "https://49983-id."}, // which Ready refuses
	} {
		t.Setenv("E2B_API_URL", try.apiURL)
		t.Setenv("E2B_SANDBOX_URL", try.sandboxURL)
		t.Setenv("E2B_DOMAIN", try.domain)
		s := &sandbox{account: newBackend(Options{}).Vendor.(*account), access: access{ID: "id", Domain: try.granted}}
		if api, envd := s.call("", "", "", nil).URL, s.envd("", "", nil).URL; api != try.api || envd != try.envd {
			t.Errorf("%+v: got %s and %s", try, api, envd)
		}
	}
}

func TestSettings(t *testing.T) {
	down := hostedtest.Down(t)
	for _, try := range []struct{ key, sandboxURL, want string }{
		{"", down, "set E2B_API_KEY"},
		{"key", "127.0.0.1", "correct E2B_API_URL and E2B_SANDBOX_URL"},
		{"key", down, "E2B did not answer a request to create a sandbox"},
	} {
		t.Setenv("E2B_API_KEY", try.key)
		t.Setenv("E2B_API_URL", down)
		t.Setenv("E2B_SANDBOX_URL", try.sandboxURL)
		hostedtest.Unavailable(t, New(Options{}), try.want)
	}
}
