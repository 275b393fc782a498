// Package kubernetes is the back end that puts each sandbox in a pod of a
// cluster. The pods meet the restricted Pod Security Standard. With a
// RuntimeClass for gVisor or Kata, that runtime provides the isolation.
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
		Level: string(sable.LevelVM), OCIImages: true, Paths: true, Network: true,
	}
}
