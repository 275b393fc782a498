package kubernetes

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
)

// A writable root is the sandbox container's own layer. That container starts as root, which must not be the node's: the
// pod has a kernel or a user namespace of its own. The guest makes sure of that, and then encloses itself.

// copiesRoom is what a pod with a writable root may hold in copied folders. Without it the kubelet would count them as the root's.
const copiesRoom = 64 << 30

// evictAt is the use of the node's disk at which the kubelet ends a pod, should the guest's polling fail.
func evictAt(plan *backend.Plan) int64 { return 2*plan.Disk + 1<<30 }

// openRoot changes the manifest of a pod without a writable root into one with.
func (d *podConfig) openRoot(spec *corev1.PodSpec, o *Options) {
	code, stream := &spec.Containers[0], &spec.Containers[1]
	spec.SecurityContext.RunAsNonRoot = nil
	code.WorkingDir = "" // the guest reports the image's, and its user from the stream's container
	stream.SecurityContext.RunAsUser, stream.SecurityContext.RunAsGroup = nil, nil

	s := code.SecurityContext
	s.RunAsUser, s.RunAsGroup, s.ReadOnlyRootFilesystem = new(int64), new(int64), new(false)
	for _, name := range enclosemsg.Capabilities {
		s.Capabilities.Add = append(s.Capabilities.Add, corev1.Capability(name))
	}
	if d.class.level == sable.LevelContainer {
		spec.HostUsers = new(false)
	}
	if d.needsAdmin(o) {
		s.Capabilities.Add = append(s.Capabilities.Add, "SYS_ADMIN")
	}

	limitDisk := func(c *corev1.Container, bytes int64) {
		c.Resources.Requests[corev1.ResourceEphemeralStorage], c.Resources.Limits[corev1.ResourceEphemeralStorage] = *quantity(1 << 20), *quantity(bytes)
	}
	limitDisk(code, d.evictAt)
	if len(d.root.Given) > 0 { // the pod's limit is the sum of its containers', and covers its volumes
		limitDisk(stream, copiesRoom)
	}
}

// needsAdmin reports whether the seccomp profile is one that allows a namespace only to that capability.
func (d *podConfig) needsAdmin(o *Options) bool {
	return d.class.level == sable.LevelContainer && o.SeccompProfile == ""
}

func noOwnRoot(why string) error {
	return errdefs.Unsupportedf("the pod cannot have a root that is not its node's: %s; set {Isolation} to user-kernel for a RuntimeClass with gVisor, "+
		"or use Kubernetes 1.33 or later with containerd 2 or CRI-O on Linux 6.3 or later, or leave out {WritableRoot} and {User}", why)
}

// rootFailure gives the remedy for a pod with a writable root that the cluster or the guest has refused.
func (d *podConfig) rootFailure(c *cluster, err error) error {
	if failure, refused := errors.AsType[*protocol.Failure](err); refused && !errors.Is(err, protocol.ErrVersion) {
		return noOwnRoot(oneLine(failure.Error()))
	}
	if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "PodSecurity") {
		return err
	}
	standard, instead := "baseline", ""
	if d.needsAdmin(c.options) {
		standard, instead = "privileged", ", or baseline with gVisor or a seccomp_profile that allows namespaces"
	}
	return errdefs.Unsupportedf("the Pod Security Standard of the namespace %s forbids a writable root; have it enforce %s%s (the chart's sandboxes.podSecurity), "+
		"or leave out {WritableRoot} and {User}", c.namespace, standard, instead)
}

// watchForUserNamespace ends the start of a pod whose node cannot make its user namespace. The kubelet would try
// until the start timed out, and says why only in an event. The returned function ends the watch.
func (p *pod) watchForUserNamespace(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for retry.Sleep(ctx, 2*time.Second) == nil && containerStatus(p.now(), initContainer).ContainerID == "" {
			warning := p.cluster.lastWarning(ctx, p.name)
			if slices.ContainsFunc([]string{"user namespace", "hostusers", "idmap"}, func(word string) bool { return strings.Contains(strings.ToLower(warning), word) }) {
				cancel(noOwnRoot(oneLine(warning)))
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
