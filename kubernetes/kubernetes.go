// Package kubernetes is the back end that puts each sandbox in a pod of a
// cluster. Unless its root is writable, a pod meets the restricted Pod Security
// Standard. With a RuntimeClass for gVisor or Kata, that runtime provides the isolation.
//
// A pod has a read-only root, no service-account token and no service links. The init container supply puts the guest
// and the code's folders in emptyDir volumes. The container sandbox has the guest and the code. The container stream
// carries the stream over exec, so nothing that the code prints is in the node's logs. The guest's watchdog holds
// memory, beneath a container limit that is 256 MiB higher. Scratch space above half of the memory limit is on the
// node's disk and is polled, as an image's volumes are. Image names are read as Docker reads them, and sent in full.
//
// A mount that would show the kubeconfig or its key to the code is refused, unless the file is hidden. So is a writable
// one that holds its plugin, its certificate authority, or a path of KUBECONFIG. Credentials in files of their own, or
// from a plugin, are renewed; the kubeconfig itself is read once.
//
// Where only a NetworkPolicy confines the code, each pod first tries for a second to reach a listener, and is refused
// if it gets through. The listener is one more small pod, which a process's sandboxes of one template share, and the
// policies must leave its port open.
//
// Failures are handled so:
//
//   - A quota is full; a node cannot inspect the image, or make a container: the start fails at once, with the
//     cluster's reason.
//   - A node cannot pull the image: Sable says so at once, and waits for the kubelet's next try. If that fails too,
//     usually within a minute, so does the start.
//   - The API server is busy: a 429, or a 409 as pods race for a ResourceQuota: the request is repeated for up to 45 s,
//     heeding Retry-After.
//   - A 5xx, or a connection that breaks: the request is tried seven times. If the pod may have been made, Sable first
//     looks for it by name, so it is never made twice. A watch that breaks is renewed.
//   - An eviction, a drain, the deadline: the sandbox is lost, with the reason.
//   - A node is lost: its sandboxes are lost: 5 s after a running call's timeout, and else in about 70 s. Their pods
//     are deleted without waiting for the node.
//   - The API server restarts: streams pass through it, so its sandboxes are lost. Their pods are deleted when it is
//     back.
package kubernetes

import (
	"cmp"
	"sync"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
)

// Options choose a cluster, and say where and how its pods run. The zero value
// chooses as kubectl does, and inside a pod uses the pod's service account.
type Options struct {
	// Kubeconfig is a file. It defaults to KUBECONFIG, and else to ~/.kube/config.
	Kubeconfig string
	// Context defaults to the kubeconfig's current one, and Namespace to that context's.
	Context, Namespace string

	// RuntimeClass defaults to none or, if Spec.Isolation asks for more than a
	// container, to a class of the cluster's whose handler gives that.
	RuntimeClass string
	NodeSelector map[string]string
	Tolerations  []Toleration
	// PullSecrets name Secrets of the namespace that hold credentials for registries.
	PullSecrets []string
	// GuestImage is the init container's, and has this build's sable-guest on its
	// PATH. Without one the guest is uploaded to each pod, whose image then needs
	// sh, head, chmod and uname.
	GuestImage string
	// SeccompProfile is a Localhost profile of the nodes, in place of the
	// runtime's default. If it allows user and network namespaces, the code gets its own.
	SeccompProfile string

	// CPURequest and MemoryRequest are what the scheduler sets aside for a sandbox,
	// up to its limits. They default to a tenth of its CPUs, and all its memory.
	CPURequest    float64
	MemoryRequest int64
	// StartTimeout bounds scheduling, pulling and starting a pod. It defaults to 3 minutes.
	StartTimeout time.Duration
	// Lifetime is the longest that a sandbox is needed. The cluster ends its pod
	// within about an hour after that, even if Sable does not. It defaults to 24 hours.
	Lifetime time.Duration
}

// Toleration lets pods run on nodes that have a taint, as in a pod's spec.
type Toleration struct {
	Key      string `json:"key,omitempty"`
	Operator string `json:"operator,omitempty"`
	Value    string `json:"value,omitempty"`
	Effect   string `json:"effect,omitempty"`
	Seconds  *int64 `json:"tolerationSeconds,omitempty"`
}

// New returns the back end. The cluster is not reached until a sandbox is opened.
func New(options Options) sable.Backend {
	options.StartTimeout = cmp.Or(options.StartTimeout, 3*time.Minute)
	options.Lifetime = cmp.Or(options.Lifetime, 24*time.Hour)
	return backend.Only(&driver{options: options, listeners: listeners{current: map[listenerKind]*listener{}}})
}

type driver struct {
	options   Options
	listeners listeners

	mu      sync.Mutex
	cluster *cluster
}

func (*driver) Name() string { return "kubernetes" }

func (*driver) Capabilities() backend.Capabilities {
	return backend.Capabilities{
		Level: string(sable.LevelVM), OCIImages: true, Paths: true, Network: true, WritableRoot: true,
	}
}
