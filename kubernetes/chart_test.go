//go:build linux

package kubernetes

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/api"
	remoteapi "github.com/sable/sable/internal/api/client"
)

func TestChart(t *testing.T) {
	o := rigged(t)
	t.Parallel()
	o.Namespace = "release-sandboxes"
	command(t, "{apiVersion: v1, kind: Namespace, metadata: {name: server, labels: {pod-security.kubernetes.io/enforce: restricted}}}", "kubectl", "create", "-f", "-")
	values := `
image: ` + sableImage + `
resources: {requests: {cpu: 10m}}
config:
  templates:
    default: {image: ` + testImage + `, pool: 1, kubernetes: {cpu_request: 0.01}}
    strong: {image: ` + testImage + `, isolation: user-kernel, kubernetes: {cpu_request: 0.01}}
  tenants: {acme: {templates: [default, strong]}}
`
	command(t, values, "helm", "install", "release", "../packaging/helm/sable", "--namespace=server", "--values=-")
	var server struct{ Name, IP string }
	ready := func() {
		kubectl(t, "rollout", "status", "--namespace=server", "--timeout=4m", "deployment/release")
		listed := kubectl(t, "get", "pods", "--namespace=server", `--output=jsonpath={"{"}"Name": "{.items[0].metadata.name}", "IP": "{.items[0].status.podIP}"{"}"}`)
		if err := json.Unmarshal([]byte(listed), &server); err != nil {
			t.Fatal(err, listed)
		}
	}
	ready()
	inServer := func(args ...string) string {
		return kubectl(t, append([]string{"exec", "--namespace=server", server.Name, "--", "sable"}, args...)...)
	}
	key := strings.TrimSpace(inServer("key", "create", "--tenant", "acme"))
	run := func(template string, level sable.Level) string {
		t.Helper()
		request := api.Run{Source: api.Source{Code: "print(2 + 2)"}}
		request.Template = template
		result, err := must(remoteapi.New("http://"+server.IP+":7411", key)).Call(t.Context(), "/v1/run", request, nil)
		if err != nil {
			t.Fatal(err, kubectl(t, "logs", "--namespace=server", server.Name))
		}
		same(t, "the output", result.Stdout, "4\n")
		same(t, "the isolation", result.Isolation.Backend+" "+string(result.Isolation.Level), "kubernetes "+string(level))
		return result.ID
	}
	first := run("default", sable.LevelContainer)
	run("strong", sable.LevelUserKernel)

	for _, beyond := range []string{
		"create pods --subresource=exec --namespace=server", "list pods --namespace=release-sandboxes",
		"get secrets --namespace=release-sandboxes", "delete networkpolicies --namespace=release-sandboxes",
	} {
		out, _ := exec.Command("kubectl", strings.Fields("auth can-i --as=system:serviceaccount:server:release "+beyond)...).Output()
		same(t, "may the server "+beyond, string(out), "no\n")
	}

	kubectl(t, "delete", "pod", "--namespace=server", server.Name)
	ready()
	run("default", sable.LevelContainer) // with the same key
	if record := inServer("audit", "show", first); !strings.Contains(record, "print(2 + 2)") {
		t.Errorf("after a restart, the audit log has: %s", record)
	}

	// The rig has no collector of garbage to do this after `helm uninstall`.
	kubectl(t, "scale", "--namespace=server", "--replicas=0", "deployment/release")
	kubectl(t, "wait", "--namespace=server", "--for=delete", "--timeout=4m", "pod/"+server.Name)
	same(t, "pods after the server has stopped", strings.Join(pods(t, o, ""), " "), "")
}
