package kubernetes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/version"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/egressmsg"
	"github.com/sable/sable/internal/protocol/limitview"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

// Operators' policies select pods by these labels, so they cannot change.
const (
	labelName    = "app.kubernetes.io/name"
	sandboxName  = "sable-sandbox"
	listenerName = "sable-listener"
)

// A pod's containers.
const (
	initContainer    = "supply"
	sandboxContainer = "sandbox"
	streamContainer  = "stream"
)

const (
	// maxPoolWait is how long a pod may wait in a pool, which its deadline allows for.
	maxPoolWait = time.Hour
	// helperMemory and helperRequest are for the containers that run no code.
	helperMemory, helperRequest = 64 << 20, 8 << 20
	minCPU                      = 0.001
	// Each pod has a user of its own from this range, since the kernel counts a
	// user's processes across the node. It lies above those of subuid and systemd's containers.
	firstUID, uids = 0x78000000, 1 << 26
)

// podConfig holds what differs from one pod's manifest to the next.
type podConfig struct {
	name, role, tenant string
	image              string
	class              class
	uid                int
	cpus, cpuRequest   float64
	memory, memRequest int64
	root               *enclosemsg.Enclosure // nil unless the root is writable
	evictAt            int64                 // of that root
	volumes
}

func newPodConfig(name, role, image string, class class) *podConfig {
	d := &podConfig{name: name, role: role, image: image, class: class, uid: firstUID + 2*rand.IntN(uids/2)}
	d.addShared()
	return d
}

func (c *cluster) sandboxPodConfig(plan *backend.Plan, class class) (*podConfig, error) {
	d := newPodConfig("sable-"+plan.ID, sandboxName, plan.Image, class)
	d.tenant, d.cpus, d.memory = plan.Tenant, plan.CPUs, plan.Memory+protocol.GuestMemory
	d.cpuRequest = min(cmp.Or(c.options.CPURequest, plan.CPUs/10), plan.CPUs)
	d.memRequest = min(cmp.Or(c.options.MemoryRequest, plan.Memory), d.memory)
	if class.level == sable.LevelContainer { // another kernel has a /proc of its own, and sizes itself by the pod's limits
		d.addFile(limitview.Meminfo, plan.Size().Meminfo(limitview.Use{}))
		d.addFile(limitview.Online, plan.Size().Online())
	}
	if plan.WritableRoot { // what the init container makes is then closed to root, until the guest adopts it
		d.root, d.uid, d.evictAt = plan.Enclosure(plan.Mounts), enclosemsg.IDs, evictAt(plan)
		d.root.Kata = class.level == sable.LevelVM
	}
	return d, d.addFolders(plan, d.uid)
}

func resources(cpus, cpuRequest float64, memory, memoryRequest int64) corev1.ResourceRequirements {
	amounts := func(cpus float64, memory int64) corev1.ResourceList {
		milli := int64(math.Round(max(cpus, minCPU) * 1000))
		return corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(milli, resource.DecimalSI), corev1.ResourceMemory: *quantity(memory)}
	}
	return corev1.ResourceRequirements{Requests: amounts(cpuRequest, memoryRequest), Limits: amounts(cpus, memory)}
}

func container(name, image string, uid int, mounts []corev1.VolumeMount, resources corev1.ResourceRequirements, command ...string) corev1.Container {
	for i := range command { // or the kubelet would expand $(NAME)
		command[i] = strings.ReplaceAll(command[i], "$", "$$")
	}
	return corev1.Container{
		Name: name, Image: image, ImagePullPolicy: corev1.PullIfNotPresent, Command: command, WorkingDir: "/",
		VolumeMounts: mounts, Resources: resources, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(int64(uid)), RunAsGroup: new(int64(uid)), ReadOnlyRootFilesystem: new(true),
			AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}

// fullName spells out an image's registry. CRI-O refuses a short name, or looks for it elsewhere than on Docker Hub.
func fullName(ref string) (string, error) {
	if ref == "" {
		return "", nil
	}
	name, err := image.ParseName(ref)
	if err != nil {
		return "", err
	}
	return name.Full(), nil
}

func (d *podConfig) containers(codeImage, guestImage string) (first corev1.Container, rest []corev1.Container) {
	initCPUs, codeCPUs, streamCPUs := 1.0, d.cpus, 1.0
	if d.class.level == sable.LevelUserKernel { // gVisor has one cgroup for all, with the sum of their limits
		initCPUs, codeCPUs, streamCPUs = d.cpus, 0.8*d.cpus, 0.2*d.cpus
	}
	layout, _ := json.Marshal(podmsg.Layout{Version: protocol.Version, Release: version.Stamp, Entries: d.entries}) // its types cannot fail
	command := []string{"sable-guest", podmsg.Mode, podmsg.Prepare, string(layout)}
	if guestImage == "" {
		command = append([]string{"sh", "-c", receiveGuest}, command...)
	}
	first = container(initContainer, cmp.Or(guestImage, codeImage), d.uid, d.initMounts, resources(initCPUs, minCPU, helperMemory, helperRequest), command...)
	first.Stdin, first.StdinOnce = guestImage == "", guestImage == ""

	code := container(sandboxContainer, codeImage, d.uid, d.codeMounts, resources(codeCPUs, min(d.cpuRequest, codeCPUs), d.memory, d.memRequest), podmsg.Guest, podmsg.Mode, podmsg.Sandbox)
	code.TerminationMessagePath = terminationLog
	return first, []corev1.Container{code, container(streamContainer, codeImage, d.uid+1, []corev1.VolumeMount{sharedMount},
		resources(streamCPUs, minCPU, helperMemory, helperRequest), podmsg.Guest, podmsg.Mode, podmsg.Hold)}
}

func (d *podConfig) manifest(o *Options) (*corev1.Pod, error) {
	codeImage, err := fullName(d.image)
	if err != nil {
		return nil, err
	}
	guestImage, err := fullName(o.GuestImage)
	if err != nil {
		return nil, fmt.Errorf("guest_image: %w", err)
	}
	first, rest := d.containers(codeImage, guestImage)
	spec := corev1.PodSpec{
		InitContainers: []corev1.Container{first}, Containers: rest, Volumes: d.declared,
		RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(1)),
		ActiveDeadlineSeconds:        new(int64(min((o.StartTimeout+maxPoolWait).Seconds()+o.Lifetime.Seconds(), math.MaxInt32))),
		AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
		Hostname: protocol.Hostname, DNSPolicy: corev1.DNSNone, DNSConfig: &corev1.PodDNSConfig{Nameservers: []string{egressmsg.ResolverIP}},
		NodeSelector: o.NodeSelector, OS: &corev1.PodOS{Name: corev1.Linux},
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			Sysctls: []corev1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"}}, // for the guest's network proxy
		},
	}
	if o.SeccompProfile != "" {
		spec.SecurityContext.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeLocalhost, LocalhostProfile: &o.SeccompProfile}
	}
	for _, name := range o.PullSecrets {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	for _, t := range o.Tolerations {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
			Key: t.Key, Operator: corev1.TolerationOperator(t.Operator), Value: t.Value, Effect: corev1.TaintEffect(t.Effect), TolerationSeconds: t.Seconds,
		})
	}
	if d.root != nil {
		d.openRoot(&spec, o)
	}
	if d.class.name != "" {
		spec.RuntimeClassName = &d.class.name
	}
	// A mesh's sidecar would give the pod a way out.
	annotations := map[string]string{"linkerd.io/inject": "disabled", "kubectl.kubernetes.io/default-container": sandboxContainer}
	if d.tenant != "" {
		annotations["sable/tenant"] = d.tenant
	}
	labels := map[string]string{labelName: d.role, "app.kubernetes.io/managed-by": "sable", "sidecar.istio.io/inject": "false"}
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: d.name, Annotations: annotations, Labels: labels}, Spec: spec}, nil
}
