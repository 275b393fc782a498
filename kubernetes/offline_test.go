//go:build linux

package kubernetes

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/lockfile"
	"github.com/sable/sable/internal/host/mounts"
)

// These are for what a real cluster would take hours, or other nodes, to show.

func inJSON(handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		handler(w, r)
	}
}

func faked(t *testing.T, handler http.HandlerFunc) Options {
	server := httptest.NewServer(inJSON(handler))
	t.Cleanup(server.Close)
	file := filepath.Join(t.TempDir(), "kubeconfig")
	text := "current-context: a\ncontexts: [{name: a, context: {cluster: c}}]\nclusters: [{name: c, cluster: {server: '" + server.URL + "'}}]"
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Options{Kubeconfig: file}
}

func TestASweepRemovesOnlyWhatItsHomeHasClaimed(t *testing.T) {
	deleted := make(chan string, 16)
	o := faked(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodDelete {
			deleted <- path.Base(r.URL.Path)
			return
		}
		fmt.Fprint(w, `{"items": [{"metadata": {"name": "anothers", "creationTimestamp": "2000-01-01T00:00:00Z"}, "spec": {"activeDeadlineSeconds": 1}}]}`)
	})
	c := must((&driver{options: o}).connect())
	defer lockfile.Remove(must(c.claims.Add("live"))) //nolint:errcheck // nothing depends on it
	dead := must(c.claims.Add("dead"))
	dead.Close()
	o.Namespace = "other"
	elsewhere := must(must((&driver{options: o}).connect()).claims.Add("elsewhere"))
	elsewhere.Close()
	defer lockfile.Remove(elsewhere) //nolint:errcheck // nothing depends on it

	c.sweep(t.Context())
	close(deleted)
	var names []string
	for name := range deleted {
		names = append(names, name)
	}
	same(t, "deleted", strings.Join(names, " "), "dead")
	if _, err := os.Stat(dead.Name()); err == nil {
		t.Error("the dead owner's claim was left")
	}
}

func TestAMountMayNotShowTheKubeconfig(t *testing.T) {
	o := faked(t, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnauthorized) })
	spec := sable.Spec{Workspace: filepath.Dir(o.Kubeconfig)}
	refused(t, o, spec, sable.ErrInvalid, o.Kubeconfig, "with Hide")
	spec.Hide = []string{"kubeconfig"}
	refused(t, o, spec, sable.ErrUnavailable, "renew")
}

func TestAClassThatAdmissionTookAwayIsNoticed(t *testing.T) {
	o := faked(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"items": [{"metadata": {"name": "strong"}, "handler": "kata-qemu"}]}`)
	})
	refused(t, o, sable.Spec{Isolation: sable.LevelVM}, sable.ErrUnavailable, `from strong to ""`)
}

func TestAWritableMountMayNotHoldWhatSignsIn(t *testing.T) {
	dir, config := must(filepath.EvalSymlinks(t.TempDir())), filepath.Join(t.TempDir(), "config")
	if err := errors.Join(os.Symlink("/bin/true", dir+"/login"), os.WriteFile(dir+"/login.sh", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	for file, given := range map[string]struct{ user, before string }{
		"login":        {user: "exec: {" + pluginVersion + "command: " + dir + "/login}"},
		"login.sh":     {user: "exec: {" + pluginVersion + "command: sh, args: [login.sh]}"},
		".kube/config": {before: ".kube/config"}, // which is not there yet
	} {
		text := "current-context: a\ncontexts: [{name: a, context: {cluster: c, user: u}}]\n" +
			"clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\nusers: [{name: u, user: {" + given.user + "}}]"
		if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv("KUBECONFIG", given.before+":"+config)
		c, shown := must((&driver{}).connect()), []mounts.Mount{{Request: mounts.Request{Host: dir}}}
		same(t, "read-only", c.checkMounts(shown), nil)
		shown[0].Writable = true
		fails(t, c.checkMounts(shown), sable.ErrInvalid, filepath.Join(dir, file)+",")
	}
}

func TestPolicies(t *testing.T) {
	policy := func(selector, kind, egress string) string {
		return fmt.Sprintf(`{"spec": {"podSelector": {%s}, "policyTypes": [%q], "egress": [%s]}}`, selector, kind, egress)
	}
	when := func(operator, values string) string {
		return fmt.Sprintf(`"matchExpressions": [{"key": "a", "operator": %q, "values": [%s]}]`, operator, values)
	}
	deny := policy(`"matchLabels": {"a": "1"}`, "Egress", "")
	shield := func(rule string) string {
		return `,{"spec": {"podSelector": {"matchLabels": {"a": "2"}}, "policyTypes": ["Ingress"], "ingress": [` + rule + `]}}`
	}
	port := func(fields string) string { return shield(`{"ports": [{` + fields + `}]}`) }
	for policies, accepted := range map[string]bool{
		"": false, deny: true, policy("", "Ingress", ""): false, policy(`"matchLabels": {"b": ""}`, "Egress", ""): false,
		deny + "," + policy(when("In", `"1"`), "Egress", "{}"):        false,
		deny + "," + policy(when("NotIn", `"1"`), "Egress", "{}"):     true,
		deny + "," + policy(when("Resembles", `"2"`), "Egress", "{}"): false,
		deny + "," + policy(when("Exists", ""), "Egress", "{}"):       false,
		deny + "," + policy(when("DoesNotExist", ""), "Egress", "{}"): true,

		deny + shield(""): false,
		deny + shield(`{"from": [{"podSelector": {}}]}`):              false,
		deny + shield("{}") + shield(""):                              true,
		deny + port(`"protocol": "TCP", "port": 7412`):                true,
		deny + port(`"protocol": "UDP", "port": 7412`):                false,
		deny + port(`"protocol": "TCP", "port": "http"`):              false,
		deny + port(`"protocol": "TCP", "port": 80`):                  false,
		deny + port(`"protocol": "TCP", "port": 80, "endPort": 8000`): true,
	} {
		o := faked(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"items": [`+policies+`]}`) })
		same(t, policies, must((&driver{options: o}).connect()).checkPolicies(t.Context(), map[string]string{"a": "1"}, map[string]string{"a": "2"}) == nil, accepted)
	}
}

func TestLevels(t *testing.T) {
	for level, handlers := range map[sable.Level][]string{
		sable.LevelContainer: {"runc", "crun", "nvidia", "katana", "not-runsc", ""}, sable.LevelUserKernel: {"runsc", "gvisor", "runsc-kvm"}, sable.LevelVM: {"kata", "kata-fc"},
	} {
		if i := slices.IndexFunc(handlers, func(handler string) bool { return levelOf(handler) != level }); i >= 0 {
			t.Errorf("%q does not give %s", handlers[i], level)
		}
	}
}

func TestPostmortems(t *testing.T) {
	for status, want := range map[string]string{
		`"phase": "Failed", "reason": "Evicted", "message": "The node was low on resource: memory."`:   "false the node n ended its pod as Evicted: The node was low on resource: memory",
		`"containerStatuses": [{"name": "sandbox", "state": {"terminated": {"reason": "OOMKilled"}}}]`: "true ",
		`"containerStatuses": [{"name": "sandbox", "state": {"terminated": {"exitCode": 137}}}]`:       "false its container ended with status 137",
		`"conditions": [{"type": "Ready", "status": "False"}]`:                                         "false the cluster has lost the node n",
	} {
		p := &pod{state: &corev1.Pod{}, stream: &stream{ended: t.Context()}}
		if err := json.Unmarshal([]byte(`{"spec": {"nodeName": "n"}, "status": {`+status+`}}`), p.state); err != nil {
			t.Fatal(err)
		}
		last := p.Postmortem()
		same(t, status, fmt.Sprint(last.OOM, " ", last.Log), want)
	}
}
