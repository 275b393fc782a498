package daytona

import (
	"context"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/daytona/internal/standin"
	"github.com/sable/sable/internal/backend/hosted"
	"github.com/sable/sable/internal/backend/hosted/hostedtest"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestOfficialSDKAcceptsTheStandIn(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	sdk := os.Getenv("SABLE_TEST_DAYTONA_SDK")
	testenv.That(t, sdk != "", "SABLE_TEST_DAYTONA_SDK=$(rigs/daytona-sdk)")
	_, url := serve(t)
	ctx, cancel := context.WithTimeout(t.Context(), 4*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, "/usr/bin/python3", "testdata/sdk.py", url+"/api", standin.Key, standin.LowTierKey, standin.FullKey)
	cmd.Env = []string{"PYTHONPATH=" + sdk}
	if out, err := cmd.CombinedOutput(); err != nil || !strings.HasSuffix(string(out), "done\n") {
		t.Errorf("%v\n%s", err, out)
	}
}

// isolated checks that a snapshot has these guards weakened, and gives the code its PATH and none of the vendor's secrets.
// The code reaches the daemon only if that is said, and then a strict start needs leave.
func isolated(snapshot string, want ...string) func(*hostedtest.Case) {
	return func(c *hostedtest.Case) {
		c.Spec.Image = snapshot
		if snapshot == standin.Usual {
			testenv.Program(c, "sudo")
		}
		c.Spec.Strict = true
		daemon := ""
		if slices.Contains(want, "processes by vendor") {
			daemon, c.Spec.AcceptWeakened = "reached\n", []string{"processes"}
		}
		sandbox := c.Open()
		c.Prints(sandbox, ": </dev/tcp/"+strings.Replace(standin.DaemonAddr, ":", "/", 1)+" && echo reached", daemon)
		var got []string
		for _, weak := range sandbox.Isolation().Weakened {
			got = append(got, weak.Guard+" by "+weak.HeldBy)
		}
		if !slices.Equal(got, want) || sandbox.Isolation().Level != sable.LevelHosted {
			c.Errorf("the isolation is %+v, want %q weakened", sandbox.Isolation(), want)
		}
		c.Prints(sandbox, `echo $PWD $HOME; [[ $PATH == */opt/snapshot/bin* ]] && echo path; env | cat - /proc/[0-9]*/environ 2>/dev/null | grep -c `+standin.Token,
			"/workspace /home/user\npath\n0\n")
	}
}

func environment(url, key string) []string {
	return []string{"DAYTONA_API_URL=" + url + "/api", "DAYTONA_API_KEY=" + key}
}

func TestFaults(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	service, url := serve(t)
	hostedtest.Run(t, hostedtest.Service{
		URL: url, Key: standin.Key, FullKey: standin.FullKey, KeyVariable: "DAYTONA_API_KEY", Environment: environment, End: service.End, Destroy: service.Destroy,
		Backend: func(url, key string) *hosted.Backend { return newBackend(Options{APIKey: key, APIURL: url + "/api"}) },
		Requests: map[hostedtest.Kind]string{
			hostedtest.Create: "POST /api/sandbox", hostedtest.Find: "GET /api/sandbox/sable-.*", hostedtest.Renew: "POST .*/ttl/.*",
			hostedtest.Upload: "POST .*/bulk-upload", hostedtest.Stream: "GET .*/connect", hostedtest.Delete: "DELETE .*",
		},
		Cases: map[string]func(*hostedtest.Case){
			"account_may_not_turn_the_network_off": func(c *hostedtest.Case) {
				c.Use(standin.LowTierKey)
				c.RefusedBeforeAnyCode("turn the sandbox's network off", "Network access is restricted", "tier")
			},
			"network_stays_on": func(c *hostedtest.Case) {
				c.Rewrite(`"networkBlockAll":true`, `"networkBlockAll":false`)
				c.RefusedBeforeAnyCode("did not turn the sandbox's network off")
			},
			"lifetime_is_ignored": func(c *hostedtest.Case) {
				c.Rewrite(`"autoDestroyAt"`, `"other"`)
				c.RefusedBeforeAnyCode("no lifetime")
			},
			"start_fails": func(c *hostedtest.Case) {
				c.Rewrite(`"state":"started"`, `"state":"error","errorReason":"no runner is free"`)
				c.RefusedBeforeAnyCode("could not start", "no runner is free")
			},
			"start_fails_before_the_answer": func(c *hostedtest.Case) {
				c.Next(hostedtest.Create, hostedtest.AfterTheFact(hostedtest.Refuse(http.StatusBadRequest, "Sandbox failed to start: the snapshot is corrupt")))
				c.Rewrite(`"state":"\w+"`, `"state":"error","errorReason":"the snapshot is corrupt"`)
				c.RefusedBeforeAnyCode("could not start", "the snapshot is corrupt")
			},
			"rate_limit_names_its_header": func(c *hostedtest.Case) {
				c.Next(hostedtest.Create, hostedtest.Refuse(http.StatusTooManyRequests, "throttled", "Retry-After-sandbox-create", "0"))
				c.Open()
			},
			"guest_cannot_run": func(c *hostedtest.Case) {
				c.Spec.Image = standin.Bare
				_ = c.Fails(sable.ErrUnavailable, "Permission denied", "/tmp from which programs run")
			},
			"shell_would_greet_a_new_user": func(c *hostedtest.Case) {
				testenv.Program(c, "zsh")
				c.Spec.Image = standin.Zsh
				c.Open()
			},
			"mount_at_a_path_of_its_own": func(c *hostedtest.Case) {
				c.Spec.Mounts = []sable.Mount{{Host: "testdata", Guest: "/mnt/deep/data"}}
				c.Prints(c.Open(), "ls /mnt/deep/data", "sdk.py\n")
			},
			"isolation_with_sudo":    isolated(standin.Usual),
			"isolation_as_root":      isolated(standin.Root),
			"isolation_without_sudo": isolated(standin.Unprivileged, "memory by watchdog", "pids by rlimit", "cpus by affinity"),
			"isolation_without_namespaces": isolated(standin.Locked, "processes by vendor", "memory by watchdog", "pids by rlimit", "cpus by affinity",
				"disk by polling", "files by landlock", "network by vendor", "egress by proxy"),
			"strict_refuses_a_daemon_within_reach": func(c *hostedtest.Case) {
				c.Spec.Image, c.Spec.Strict = standin.Locked, true
				_ = c.Fails(sable.ErrUnavailable, "Strict refuses", "the vendor's daemon")
			},
		},
	})
}

func TestDoctorProvesEgressThatHasOnlyTheProxy(t *testing.T) {
	t.Parallel()
	_, url := serve(t)
	cmd := exec.Command(testenv.CLI(), "doctor", "--backend", "daytona", "--image", standin.Locked)
	env := append(append(os.Environ(), environment(url, standin.Key)...), "SABLE_HOME="+t.TempDir())
	cmd.Env = env
	if out, err := cmd.CombinedOutput(); err != nil || !regexp.MustCompile(`egress +by proxy`).Match(out) {
		t.Errorf("%v\n%s", err, out)
	}
	// The folders are copied here, and the probes make changes that cannot come back.
	cmd = exec.Command(testenv.CLI(), "changes", "ls")
	cmd.Env = env
	if out, err := cmd.CombinedOutput(); err != nil || strings.Contains(string(out), "sable-probe") {
		t.Errorf("doctor left pending changes: %v\n%s", err, out)
	}
}

func TestSettings(t *testing.T) {
	down := hostedtest.Down(t)
	for _, try := range []struct{ key, url, want string }{
		{"", down, "set DAYTONA_API_KEY"},
		{"key", "127.0.0.1/api", "correct DAYTONA_API_URL"},
		{"key", down, "Daytona did not answer a request to create a sandbox"},
	} {
		t.Setenv("DAYTONA_API_KEY", try.key)
		t.Setenv("DAYTONA_API_URL", try.url)
		hostedtest.Unavailable(t, New(Options{}), try.want)
	}
}
