//go:build linux

package kubernetes

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var testImage, shellImage, sableImage = os.Getenv("SABLE_TEST_KUBE_IMAGE"), os.Getenv("SABLE_TEST_KUBE_SHELL"), os.Getenv("SABLE_TEST_KUBE_SABLE")

const policyFile = "../packaging/helm/sable/files/network-policy.yaml"

// rigged returns options for the cluster of rigs/k8s, with requests so small that every test's pods fit.
func rigged(t *testing.T) Options {
	if testImage == "" {
		t.Skip("needs a cluster; `make test-k8s` starts one")
	}
	return Options{GuestImage: sableImage, CPURequest: 0.01, MemoryRequest: 16 << 20}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func command(t *testing.T, stdin string, argv ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin, cmd.Stderr = strings.NewReader(stdin), &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", argv, err, out, &stderr)
	}
	return string(out)
}

func kubectl(t *testing.T, args ...string) string {
	t.Helper()
	return command(t, "", append([]string{"kubectl"}, args...)...)
}

// isolated is rigged, in a namespace of the test's own that must be empty in the end.
func isolated(t *testing.T, policy bool) Options { return enforcing(t, "restricted", policy) }

// enforcing is isolated with any Pod Security Standard.
func enforcing(t *testing.T, standard string, policy bool) Options {
	o := rigged(t)
	o.Namespace = strings.ToLower(strings.NewReplacer("/", "-", "_", "-").Replace(t.Name()))
	objects := "{apiVersion: v1, kind: Namespace, metadata: {name: " + o.Namespace + ", labels: {pod-security.kubernetes.io/enforce: " + standard + "}}}\n" +
		"---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}\n"
	if policy {
		objects += "---\n" + string(must(os.ReadFile(policyFile)))
	}
	// The controller may have made the account first.
	command(t, objects, "kubectl", "apply", "--server-side", "--validate=false", "--namespace", o.Namespace, "-f", "-")
	t.Cleanup(func() {
		if left := pods(t, o, ""); len(left) > 0 {
			t.Errorf("pods were left: %s", left)
		}
	})
	return o
}

// pods lists Sable's, or the one of that name.
func pods(t *testing.T, o Options, name string) (names []string) {
	t.Helper()
	if name != "" {
		name = "metadata.name=" + name
	}
	c := must((&driver{options: o}).connect())
	var list corev1.PodList
	if err := send(context.Background(), c.request(http.MethodGet, "pods").Param("labelSelector", "app.kubernetes.io/managed-by=sable").Param("fieldSelector", name), &list); err != nil {
		t.Fatal(err)
	}
	for _, pod := range list.Items {
		names = append(names, pod.Name)
	}
	return names
}

func open(t *testing.T, backend sable.Backend, spec sable.Spec) *sable.Sandbox {
	t.Helper()
	sandbox, err := sable.Open(t.Context(), backend, spec)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = sandbox.Close() }) // isolated sees what is left
	return sandbox
}

func shell(t *testing.T, sandbox *sable.Sandbox, line string) string {
	t.Helper()
	result, err := sandbox.Exec(t.Context(), sable.Command{Argv: []string{"sh", "-c", line}})
	if err != nil {
		t.Fatal(err)
	}
	return result.Stdout + result.Stderr
}

func same[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func fails(t *testing.T, err, class error, words ...string) {
	t.Helper()
	if !errors.Is(err, class) || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(err.Error(), word) }) {
		t.Errorf("got %v, want %q with %q", err, class, words)
	}
	t.Log(err)
}

func refused(t *testing.T, o Options, spec sable.Spec, class error, words ...string) {
	t.Helper()
	sandbox, err := sable.Open(t.Context(), New(o), spec)
	if err == nil {
		_ = sandbox.Close()
	}
	fails(t, err, class, words...)
}

func heldBy(sandbox *sable.Sandbox, guard string) string {
	for _, weak := range sandbox.Isolation().Weakened {
		if weak.Guard == guard {
			return weak.HeldBy
		}
	}
	return ""
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for start := time.Now(); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Since(start) > 4*time.Minute {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
