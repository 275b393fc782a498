//go:build linux

package kubernetes

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"testing"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/testing/conformance"
)

func TestConformanceAsRoot(t *testing.T) {
	t.Parallel()
	o := enforcing(t, "baseline", false)
	o.RuntimeClass = "gvisor"
	conformance.Run(t, conformance.Target{
		Backend: New(o), Image: testImage, Root: true, Only: []string{"root", "containment"}, Slow: true,
		Leftovers: func(id string) []string { return pods(t, o, "sable-"+id) },
	})
}

func TestAWritableRootHasTheImagesUserAndFolder(t *testing.T) {
	t.Parallel()
	o := enforcing(t, "baseline", false)
	o.RuntimeClass = "gvisor"
	sandbox := open(t, New(o), sable.Spec{Image: os.Getenv("SABLE_TEST_KUBE_APP"), WritableRoot: true})
	same(t, "the user and the folder", shell(t, sandbox, "id -u; pwd; touch /workspace/a"), "1234\n/bin\n")
}

func TestPodSecurityThatForbidsRootHasARemedy(t *testing.T) {
	t.Parallel()
	o, spec := rigged(t), sable.Spec{Image: shellImage, WritableRoot: true}
	refused(t, o, spec, sable.ErrUnsupported, "enforce privileged", "podSecurity")
	o.RuntimeClass = "gvisor"
	refused(t, o, spec, sable.ErrUnsupported, "enforce baseline")
}

// The rig's containerd is from before user namespaces.
func TestANodeWithoutUserNamespacesIsRefused(t *testing.T) {
	t.Parallel()
	refused(t, enforcing(t, "privileged", false), sable.Spec{Image: shellImage, WritableRoot: true}, sable.ErrUnsupported, "user namespaces", "gVisor")
}

func TestTheGuestRefusesToBeTheNodesRoot(t *testing.T) {
	t.Parallel()
	o := enforcing(t, "baseline", false)
	o.RuntimeClass = "misnamed"
	command(t, "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: misnamed}, handler: runsc-misnamed}", "kubectl", "apply", "--validate=false", "-f", "-")
	refused(t, o, sable.Spec{Image: shellImage, WritableRoot: true}, sable.ErrUnsupported, "the container's root is the host's")
}

func TestAServerThatDropsHostUsersIsRefused(t *testing.T) {
	t.Parallel()
	s := &apiServer{waiting: "ContainerCreating"}
	o := faked(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(bytes.ReplaceAll(body, []byte(`"hostUsers"`), []byte(`"unknown"`))))
		s.serve(w, r)
	})
	refused(t, o, sable.Spec{Image: "python", WritableRoot: true}, sable.ErrUnsupported, "dropped its hostUsers")
	s.mu.Lock()
	defer s.mu.Unlock()
	same(t, "the pod was deleted", s.deleted, true)
}
