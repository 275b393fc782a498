//go:build linux

package kubernetes

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

// The namespace would refuse a pod that is not restricted.
func TestThePod(t *testing.T) {
	t.Parallel()
	o := isolated(t, true)
	o.GuestImage, o.Lifetime, o.StartTimeout = "", 2*time.Hour, 10*time.Minute // so the guest is uploaded
	o.NodeSelector, o.PullSecrets = map[string]string{"kubernetes.io/hostname": "localhost"}, []string{"login"}
	o.Tolerations = []Toleration{{Key: "sandboxes", Operator: "Exists"}}
	sandbox := open(t, New(o), sable.Spec{Image: shellImage, Limits: sable.Limits{Memory: 64 << 20, CPUs: 0.5, Disk: 1 << 20}})
	name := "sable-" + sandbox.ID()

	same(t, "the spec", kubectl(t, "get", "pod", "--namespace", o.Namespace, name, "--output=jsonpath={.spec.activeDeadlineSeconds} {.spec.nodeSelector} "+
		"{.spec.tolerations[0]} {.spec.imagePullSecrets} {.spec.containers[0].resources}"),
		`11400 {"kubernetes.io/hostname":"localhost"} {"key":"sandboxes","operator":"Exists"} [{"name":"login"}] `+
			`{"limits":{"cpu":"500m","memory":"335544320"},"requests":{"cpu":"10m","memory":"16777216"}}`)
	same(t, "who and where", shell(t, sandbox, "whoami; hostname; echo $FROM_IMAGE; env | grep KUBERNETES; ls -d /*/secrets /*/*/secrets 2>/dev/null"), "user\nsable\nyes\n")
	same(t, "the image's files", shell(t, sandbox, "echo more >>~/note; cat ~/note /key /tmp/key 2>/dev/null; ls /tmp"), "note\nmore\nkey\n")
	same(t, "the network's guard", heldBy(sandbox, "network"), "policy")
	same(t, "the node's file with no cap", shell(t, sandbox, "for f in /dev/termination-log "+terminationLog+"; do (chmod 700 ${f%/*}; echo x >$f) 2>/dev/null && echo $f; done"), "")
	for _, container := range []string{sandboxContainer, streamContainer} {
		same(t, "the node's log of "+container, kubectl(t, "logs", "--namespace", o.Namespace, name, container), "")
	}
	if !strings.Contains(string(must(json.Marshal(sandbox.Isolation()))), "/declared") {
		t.Errorf("the image's VOLUME is not reported: %v", sandbox.Isolation())
	}
}

func TestAPodThatReachesTheListenerRunsNothing(t *testing.T) {
	t.Parallel()
	o := isolated(t, false)
	addPolicy(t, o, "unenforced", "") // the rig enforces only Sable's own
	refused(t, o, sable.Spec{Image: shellImage}, sable.ErrUnavailable, "reached Sable's listener", "NetworkPolicy")
}

func TestAPolicyThatAllowsMoreIsRefused(t *testing.T) {
	t.Parallel()
	o := isolated(t, true)
	addPolicy(t, o, "dns", "{ports: [{port: 53}]}")
	refused(t, o, sable.Spec{Image: shellImage}, sable.ErrUnavailable, "the NetworkPolicy dns")
}

func addPolicy(t *testing.T, o Options, name, egress string) {
	command(t, "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: "+name+"}, spec: {podSelector: {}, policyTypes: [Egress], egress: ["+egress+"]}}",
		"kubectl", "create", "--validate=false", "--namespace", o.Namespace, "-f", "-")
}

func TestANamespaceNeedsNoPolicy(t *testing.T) {
	t.Parallel()
	o := isolated(t, false)
	o.SeccompProfile = "namespaces.json"
	sandbox := open(t, New(o), sable.Spec{Image: testImage, Strict: true})
	same(t, "the network's guard", heldBy(sandbox, "network"), "")
	same(t, "pods", len(pods(t, o, "")), 1)
	same(t, "after signals to all", shell(t, sandbox, "exec 2>/dev/null; kill -KILL -1; kill -TERM 1; kill -KILL -$PPID; echo alive"), "alive\n")
}

func TestRuntimeClasses(t *testing.T) {
	t.Parallel()
	o := isolated(t, true)
	command(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, handler: runc}", "kubectl", "apply", "--validate=false", "-f", "-")
	refused(t, o, sable.Spec{Image: shellImage, Isolation: sable.LevelVM}, sable.ErrUnavailable, "no RuntimeClass that gives vm")
	o.RuntimeClass = "kata"
	refused(t, o, sable.Spec{Image: shellImage, Isolation: sable.LevelVM}, sable.ErrUnsupported, "handler runc", "container")
	o.RuntimeClass = "none"
	refused(t, o, sable.Spec{Image: shellImage}, sable.ErrUnavailable, `no RuntimeClass named "none"`, "gvisor")
}

func TestCommandLine(t *testing.T) {
	t.Parallel()
	o := isolated(t, true)
	config := filepath.Join(t.TempDir(), "sable.yaml")
	if err := os.WriteFile(config, []byte("templates: {default: {backend: kubernetes, kubernetes: {namespace: "+o.Namespace+"}}}"), 0o600); err != nil {
		t.Fatal(err)
	}
	var result sable.Result
	out := command(t, "", testenv.CLI(), "exec", "--config", config, "--runtime", "gvisor", "--image", shellImage, "--json", "--", "cat", "/proc/version")
	if err := json.Unmarshal([]byte(out), &result); err != nil {
		t.Fatal(err, out)
	}
	same(t, "the level", result.Isolation.Level, sable.LevelUserKernel)
	same(t, "the kernel has gVisor's date", strings.Contains(result.Stdout, "Sun Jan 10 15:06:54 PST 2016"), true)
}

func TestStartsThatFail(t *testing.T) {
	t.Parallel()
	o := isolated(t, true)
	for name, c := range map[string]struct {
		change func(*Options)
		image  string
		class  error
		words  []string
	}{
		"unschedulable": {func(o *Options) { o.NodeSelector, o.StartTimeout = map[string]string{"no": "node"}, 10*time.Second }, shellImage, sable.ErrUnavailable, []string{"no node took the pod", "node_selector"}},
		"pull":          {func(o *Options) { o.GuestImage = "" }, "127.0.0.1:1/missing:1", sable.ErrUnavailable, []string{"could not pull 127.0.0.1:1/missing:1", "pull_secrets"}},
		"no_shell":      {func(o *Options) { o.GuestImage = "" }, sableImage, sable.ErrUnavailable, []string{`"sh"`, "guest_image"}},
		"toleration":    {func(o *Options) { o.Tolerations = []Toleration{{Key: "a", Operator: "Is"}} }, shellImage, sable.ErrInvalid, []string{"tolerations[0].operator"}},
		"namespace":     {func(o *Options) { o.Namespace = "none" }, shellImage, sable.ErrUnavailable, []string{"create the namespace"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o := o
			o.SeccompProfile = "namespaces.json" // spares the listener's pod
			c.change(&o)
			refused(t, o, sable.Spec{Image: c.image}, c.class, c.words...)
		})
	}
}

func TestACancelledStartLeavesNothing(t *testing.T) {
	t.Parallel()
	o := isolated(t, true)
	o.NodeSelector = map[string]string{"no": "node"}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var said string
	_, err := sable.Open(ctx, New(o), sable.Spec{Image: shellImage, Progress: onWrite(func(line string) {
		said = line
		cancel()
	})})
	fails(t, err, context.Canceled)
	if !strings.Contains(said, "waiting for a node") || !strings.Contains(said, "didn't match Pod's node affinity/selector") {
		t.Errorf("the progress was %q", said)
	}
}

type onWrite func(string)

func (f onWrite) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func evict(t *testing.T, o Options, pod string) {
	command(t, `{"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "`+pod+`"}}`,
		"kubectl", "create", "--raw", "/api/v1/namespaces/"+o.Namespace+"/pods/"+pod+"/eviction", "-f", "-")
}

func TestEviction(t *testing.T) {
	t.Parallel()
	o := isolated(t, true)
	backend, spec := New(o), sable.Spec{Image: shellImage}
	sandbox := open(t, backend, spec)
	sleeper := must(sandbox.Start(t.Context(), sable.Command{Argv: []string{"sleep", "900"}}))
	for _, pod := range slices.Backward(pods(t, o, "")) { // the listener first
		evict(t, o, pod)
	}
	_, err := sleeper.Wait(t.Context())
	fails(t, err, sable.ErrLost, "evicted")
	same(t, "the next sandbox", shell(t, open(t, backend, spec), "echo ok"), "ok\n")
}

func TestTheClusterKeepsTheDeadline(t *testing.T) {
	t.Parallel()
	o := isolated(t, true)
	o.SeccompProfile = "namespaces.json"
	sandbox := open(t, New(o), sable.Spec{Image: shellImage})
	kubectl(t, "patch", "pod", "--namespace", o.Namespace, "sable-"+sandbox.ID(), "--patch", `{"spec": {"activeDeadlineSeconds": 1}}`)
	<-sandbox.Done()
	fails(t, sandbox.Err(), sable.ErrLost, "deadline")
}

// inject has the rig do something to the whole cluster, so its tests are not parallel.
func inject(t *testing.T, fault string) {
	fifo := os.Getenv("SABLE_TEST_KUBE_FAULTS")
	if err := os.WriteFile(fifo, []byte(fault+"\n"), 0); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the rig has done it", func() bool {
		last, _ := os.ReadFile(fifo + ".last")
		return string(last) == fault+"\n"
	})
}

func TestALostNode(t *testing.T) {
	o := isolated(t, true)
	o.SeccompProfile = "namespaces.json"
	sandbox := open(t, New(o), sable.Spec{Image: shellImage})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	running, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = sandbox.Exec(ctx, sable.Command{Argv: []string{"sh", "-c", "echo; sleep 900"}, Options: sable.Options{
			Timeout: time.Hour, Stdout: onWrite(func(string) { close(running) }),
		}})
	}()
	<-running
	inject(t, "freeze-kubelet")
	defer inject(t, "thaw-kubelet")
	cancel()
	o.StartTimeout = 10 * time.Second
	refused(t, o, sable.Spec{Image: shellImage}, sable.ErrUnavailable, "the node localhost", "may be lost")
	<-ended
	fails(t, sandbox.Err(), sable.ErrLost, "the node localhost", "lost")
}

func TestAPoolOutlastsTheAPIServer(t *testing.T) {
	o := isolated(t, true)
	spec := sable.Spec{Image: shellImage}
	pool := must(sable.NewPool(t.Context(), New(o), spec, sable.PoolOptions{Size: 1}))
	defer pool.Close() //nolint:errcheck // it tells of the pod that could not be removed at once
	sandbox := open(t, pool.Backend(), spec)
	before := "sable-" + sandbox.ID()

	inject(t, "stop-apiserver")
	<-sandbox.Done()
	fails(t, sandbox.Err(), sable.ErrLost, "API server")
	fails(t, sandbox.Close(), sable.ErrUnavailable, before, "once the cluster answers")
	refused(t, o, spec, sable.ErrUnavailable, "could not create a pod")

	inject(t, "start-apiserver")
	eventually(t, "the API server is back", func() bool { return exec.Command("kubectl", "get", "--raw=/readyz").Run() == nil })
	eventually(t, "the lost sandbox's pod is removed", func() bool { return len(pods(t, o, before)) == 0 })
	after := open(t, pool.Backend(), spec)
	same(t, "the next sandbox", shell(t, after, "echo ok"), "ok\n")
	_, _ = after.Close(), pool.Close()
	eventually(t, "no pod is left", func() bool { return len(pods(t, o, "")) == 0 })
}
