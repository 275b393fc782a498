package cli

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/testing/testenv"
)

// fakeCluster returns a folder whose sable.yaml has the template "pod", on an API server that refuses all.
func fakeCluster(t *testing.T) (dir string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Warning", `299 - "a warning, which client-go would log"`)
		http.Error(w, "the cluster was asked", http.StatusForbidden)
	}))
	t.Cleanup(server.Close)
	dir = t.TempDir()
	kubeconfig := fmt.Sprintf("{current-context: a, contexts: [{name: a, context: {cluster: c}}], clusters: [{name: c, cluster: {server: %q}}]}", server.URL)
	if err := errors.Join(os.WriteFile(dir+"/kubeconfig", []byte(kubeconfig), 0o600),
		os.WriteFile(dir+"/sable.yaml", []byte("templates: {pod: {backend: kubernetes}}"), 0o600)); err != nil {
		t.Fatal(err)
	}
	return dir
}

// inBash runs a line in dir, in which $0 is program, and returns all that it printed.
func inBash(dir, program, line string) string {
	cmd := exec.Command("bash", "-c", line, program)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "KUBECONFIG="+dir+"/kubeconfig")
	out, _ := cmd.CombinedOutput()
	return string(out)
}

func TestEachWayToKubernetesIsHandedOver(t *testing.T) {
	t.Parallel()
	dir := fakeCluster(t)
	for _, line := range []string{
		`echo 'print(1)' | "$0" run --backend kubernetes -`,
		`"$0" exec --config sable.yaml --template pod true`,
		`SABLE_CONFIG=sable.yaml "$0" exec --template pod true`,
		`"$0" exec --config <(cat sable.yaml) --template pod true`,
		`echo '{"id": 1, "code": "1", "template": "pod"}' | "$0" batch --config sable.yaml`,
		`"$0" doctor --backend kubernetes`,
	} {
		if out := inBash(dir, testenv.CLI(), line); !strings.Contains(out, "the cluster was asked") || strings.Contains(out, "would log") {
			t.Errorf("%s: got %s", line, out)
		}
	}
}

func TestDoctorsImageReplacesTheTemplates(t *testing.T) {
	t.Parallel()
	// A pod cannot have the host image, which is refused before the cluster is asked.
	out := inBash(fakeCluster(t), testenv.CLI(), `"$0" doctor --backend kubernetes --config sable.yaml --template pod --image host`)
	if !strings.Contains(out, "does not work") || !strings.Contains(out, "image") || strings.Contains(out, "the cluster was asked") {
		t.Errorf("got %s", out)
	}
}

func TestAWrongSableFullIsRefused(t *testing.T) {
	dir, bin := fakeCluster(t), t.TempDir()
	light, lightErr := os.ReadFile(testenv.CLI())
	full, fullErr := os.ReadFile(testenv.CLI() + "-full")
	if err := errors.Join(lightErr, fullErr, os.WriteFile(bin+"/sable", light, 0o755)); err != nil {
		t.Fatal(err)
	}
	prints := func(line, want string) {
		t.Helper()
		if out := inBash(dir, bin+"/sable", line+`; echo "status $?"`); !strings.Contains(out, want) {
			t.Errorf("%s: want %q, got %s", line, want, out)
		}
	}
	for _, command := range []string{"run --backend kubernetes -c 1", "serve --config sable.yaml", "serve --private", "image refresh none"} {
		prints(`"$0" `+command, "needs "+bin+"/sable-full: no such file or directory; install it beside sable")
	}
	prints(`"$0" exec --config sable.yaml echo other templates work`, "other templates work\nstatus 0")
	prints(`"$0" exec -v "${0%/*}:/bin2:rw" touch /bin2/sable-full`, "is part of Sable")
	prints(`ln "$0" "$0-renamed" && "$0-renamed" exec -v "${0%/*}:/bin2:rw" touch /bin2/sable-full`, "is part of Sable")

	other := strings.TrimSuffix(version.Stamp, version.Release) + strings.Repeat("9", len(version.Release))
	for want, program := range map[string][]byte{
		"is from another version of Sable": bytes.ReplaceAll(full, []byte(version.Stamp), []byte(other)),
		"is only a copy of sable":          light,
	} {
		if err := os.WriteFile(filepath.Join(bin, "sable-full"), program, 0o755); err != nil {
			t.Fatal(err)
		}
		prints(`"$0" run --backend kubernetes -c 1`, want)
	}
	prints(`"$0" exec -v "${0%/*}:/bin2:rw" sh -c 'echo >>/bin2/sable-full'`, "Permission denied")
}
