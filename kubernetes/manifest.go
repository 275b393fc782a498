package kubernetes

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/pod"
	"github.com/sable/sable/internal/relay/link"
	"github.com/sable/sable/internal/version"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

// Operators' policies select pods by these labels, so they cannot change.
const (
	labelName    = "app.kubernetes.io/name"
	sandboxName  = "sable-sandbox"
	listenerName = "sable-listener"
)

// A pod's containers.
const supplier, sandbox, carrier = "supply", "sandbox", "stream"

const (
	// shelfLife is how long a pod may wait in a pool, which its deadline allows for.
	shelfLife = time.Hour
	// helperMemory and helperRequest are for the containers that run no code.
	helperMemory, helperRequest = 64 << 20, 8 << 20
	leastCPU                    = 0.001
	// Each pod has a user of its own from this range, since the kernel counts a
	// user's processes across the node. It lies above those of subuid and systemd's containers.
	firstUID, uids = 0x78000000, 1 << 26
)

type object = map[string]any

// design is all that differs from pod to pod.
type design struct {
	name, role, tenant string
	image              string
	class              class
	uid                int
	cpus, cpuRequest   float64
	memory, memRequest int64
	volumes
}

func newDesign(name, role, image string, class class) *design {
	d := &design{name: name, role: role, image: image, class: class, uid: firstUID + 2*rand.IntN(uids/2)}
	d.addKit()
	return d
}

func (c *cluster) sandboxDesign(plan *wall.Plan, class class) (*design, error) {
	d := newDesign("sable-"+plan.ID, sandboxName, plan.Image, class)
	d.tenant, d.cpus, d.memory = plan.Tenant, plan.CPUs, plan.Memory+wall.GuestMemory
	d.cpuRequest = min(cmp.Or(c.options.CPURequest, plan.CPUs/10), plan.CPUs)
	d.memRequest = min(cmp.Or(c.options.MemoryRequest, plan.Memory), d.memory)
	return d, d.addFolders(plan, d.uid)
}

func resources(cpus, cpuRequest float64, memory, memoryRequest int64) object {
	amounts := func(cpus float64, memory int64) object {
		return object{"cpu": fmt.Sprintf("%.0fm", math.Round(max(cpus, leastCPU)*1000)), "memory": strconv.FormatInt(memory, 10)}
	}
	return object{"requests": amounts(cpuRequest, memoryRequest), "limits": amounts(cpus, memory)}
}

func container(name, image string, uid int, mounts []object, resources object, command ...string) object {
	for i := range command { // or the kubelet would expand $(NAME)
		command[i] = strings.ReplaceAll(command[i], "$", "$$")
	}
	return object{
		"name": name, "image": image, "imagePullPolicy": "IfNotPresent", "command": command, "workingDir": "/",
		"volumeMounts": mounts, "resources": resources, "terminationMessagePolicy": "FallbackToLogsOnError",
		"securityContext": object{
			"runAsUser": uid, "runAsGroup": uid, "readOnlyRootFilesystem": true,
			"allowPrivilegeEscalation": false, "capabilities": object{"drop": []string{"ALL"}},
		},
	}
}

func (d *design) containers(guestImage string) (first object, rest []object) {
	supplying, running, carrying := 1.0, d.cpus, 1.0
	if d.class.level == sable.LevelUserKernel { // gVisor has one cgroup for all, with the sum of their limits
		supplying, running, carrying = d.cpus, 0.8*d.cpus, 0.2*d.cpus
	}
	layout, _ := json.Marshal(pod.Layout{Version: wire.Version, Release: version.Stamp, Entries: d.entries}) // its types cannot fail
	command := []string{"sable-guest", pod.Mode, pod.Prepare, string(layout)}
	if guestImage == "" {
		command = append([]string{"sh", "-c", receiveGuest}, command...)
	}
	first = container(supplier, cmp.Or(guestImage, d.image), d.uid, d.staged, resources(supplying, leastCPU, helperMemory, helperRequest), command...)
	first["stdin"], first["stdinOnce"] = guestImage == "", guestImage == ""

	code := container(sandbox, d.image, d.uid, d.shown, resources(running, min(d.cpuRequest, running), d.memory, d.memRequest), pod.Guest, pod.Mode, pod.Sandbox)
	code["terminationMessagePath"] = terminationLog
	return first, []object{code, container(carrier, cmp.Or(guestImage, d.image), d.uid+1, []object{kitMount},
		resources(carrying, leastCPU, helperMemory, helperRequest), pod.Guest, pod.Mode, pod.Hold)}
}

func (d *design) manifest(o *Options) object {
	seccomp := object{"type": "RuntimeDefault"}
	if o.SeccompProfile != "" {
		seccomp = object{"type": "Localhost", "localhostProfile": o.SeccompProfile}
	}
	var secrets []object
	for _, name := range o.PullSecrets {
		secrets = append(secrets, object{"name": name})
	}
	first, rest := d.containers(o.GuestImage)
	spec := object{
		"initContainers": []object{first}, "containers": rest, "volumes": d.declared,
		"restartPolicy": "Never", "terminationGracePeriodSeconds": 1,
		"activeDeadlineSeconds":        int64((o.StartTimeout + shelfLife + o.Lifetime).Seconds()),
		"automountServiceAccountToken": false, "enableServiceLinks": false,
		"hostname": wall.Hostname, "dnsPolicy": "None", "dnsConfig": object{"nameservers": []string{link.ResolverIP}},
		"nodeSelector": o.NodeSelector, "tolerations": o.Tolerations, "imagePullSecrets": secrets,
		"os": object{"name": "linux"},
		"securityContext": object{
			"runAsNonRoot": true, "seccompProfile": seccomp,
			"sysctls": []object{{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}}, // for the relay
		},
	}
	if d.class.name != "" {
		spec["runtimeClassName"] = d.class.name
	}
	// A mesh's sidecar would give the pod a way out.
	annotations := object{"linkerd.io/inject": "disabled", "kubectl.kubernetes.io/default-container": sandbox}
	if d.tenant != "" {
		annotations["sable/tenant"] = d.tenant
	}
	return object{"apiVersion": "v1", "kind": "Pod", "spec": spec, "metadata": object{
		"name": d.name, "annotations": annotations,
		"labels": object{labelName: d.role, "app.kubernetes.io/managed-by": "sable", "sidecar.istio.io/inject": "false"},
	}}
}
