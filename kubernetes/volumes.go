package kubernetes

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
	"github.com/sable/sable/internal/protocol/setup/podmsg"
)

const (
	// terminationLog is a file of the node's with no cap, which the kubelet lets
	// anyone write. So it lies in a folder that the code can neither enter nor change.
	terminationLog = podmsg.SharedDir + "/shut/log"
	// largestPage rounds a size as tmpfs would, since the kubelet evicts a pod that has more than it asked for.
	largestPage = 64 << 10
)

// sharedMount has the guest and the files for /etc. Only the init container can write it.
var sharedMount = corev1.VolumeMount{Name: "shared", MountPath: podmsg.SharedDir, ReadOnly: true}

// volumes are a pod's. An emptyDir belongs to root, so the init container makes
// folders in it as the code's user, and the code's container mounts those.
type volumes struct {
	declared   []corev1.Volume
	initMounts []corev1.VolumeMount // the init container's mounts
	codeMounts []corev1.VolumeMount // the code's
	entries    []podmsg.Entry
	// sources holds, by its path for the code, where the init container finds each writable mount.
	sources map[string]string

	inMemory, onDisk []string // the scratch folders
}

func staging(volume string) string { return podmsg.SharedDir + "-" + volume }

func (v *volumes) declare(name, dir string, emptyDir corev1.EmptyDirVolumeSource) {
	v.declared = append(v.declared, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{EmptyDir: &emptyDir}})
	v.initMounts = append(v.initMounts, corev1.VolumeMount{Name: name, MountPath: dir})
}

func quantity(bytes int64) *resource.Quantity { return resource.NewQuantity(bytes, resource.DecimalSI) }

func tmpfs(size int64) corev1.EmptyDirVolumeSource {
	return corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory, SizeLimit: quantity((size + largestPage - 1) / largestPage * largestPage)}
}

func (v *volumes) addShared() {
	v.declare(sharedMount.Name, podmsg.SharedDir, corev1.EmptyDirVolumeSource{})
	v.codeMounts = append(v.codeMounts, sharedMount)
	v.entries = append(v.entries, podmsg.Entry{Path: path.Dir(terminationLog), Dir: true}, podmsg.Entry{Path: terminationLog})
}

// addOwned mounts an empty folder or file, which the code owns, at the path guest.
func (v *volumes) addOwned(volume, guest string, dir bool, mode uint32) {
	name := strconv.Itoa(len(v.codeMounts))
	v.sources[guest] = path.Join(staging(volume), name)
	v.entries = append(v.entries, podmsg.Entry{Path: v.sources[guest], Dir: dir, Mode: mode})
	v.codeMounts = append(v.codeMounts, corev1.VolumeMount{Name: volume, SubPath: name, MountPath: guest})
}

// addFile covers the file at a path with one that the code cannot change.
func (v *volumes) addFile(at, content string) {
	name := path.Base(at)
	v.entries = append(v.entries, podmsg.Entry{Path: podmsg.SharedDir + "/" + name, Mode: 0o444, Content: content})
	v.codeMounts = append(v.codeMounts, corev1.VolumeMount{Name: sharedMount.Name, SubPath: name, MountPath: at, ReadOnly: true})
}

func (v *volumes) addFolders(plan *backend.Plan, uid int) error {
	v.sources = map[string]string{}
	etc := protocol.EtcFiles(uid, uid)
	for _, name := range []string{"passwd", "group", "hosts"} { // the runtime writes the others as the pod asks
		if !plan.Mounted("/etc/"+name) && !plan.WritableRoot {
			v.addFile("/etc/"+name, etc[name])
		}
	}
	v.declare("runtime", staging("runtime"), tmpfs(protocol.RuntimeSize))
	v.addOwned("runtime", protocol.Runtime, true, 0o755)
	if plan.WritableRoot {
		guests := v.codeMounts[len(v.codeMounts)-1]
		guests.MountPath, v.codeMounts[len(v.codeMounts)-1].ReadOnly = enclosemsg.Runtime, true
		v.codeMounts = append(v.codeMounts, guests)
	}

	v.declare("memory", staging("memory"), tmpfs(min(plan.Disk, plan.Memory/2)))
	if !plan.ScratchInMemory() && !plan.WritableRoot {
		v.declare("disk", staging("disk"), corev1.EmptyDirVolumeSource{SizeLimit: quantity(evictAt(plan))})
	}
	for _, dir := range plan.ScratchDirs() {
		switch {
		case plan.WritableRoot && dir != protocol.SharedMemory:
		case plan.ScratchInMemory() || dir == protocol.SharedMemory:
			v.addOwned("memory", dir, true, uint32(protocol.ScratchModes[dir]))
			v.inMemory = append(v.inMemory, dir)
		default:
			v.addOwned("disk", dir, true, uint32(protocol.ScratchModes[dir]))
			v.onDisk = append(v.onDisk, dir)
		}
	}

	if len(plan.Mounts) > 0 {
		v.declare("copies", staging("copies"), corev1.EmptyDirVolumeSource{})
	}
	for _, m := range plan.Mounts {
		if !utf8.ValidString(m.Guest) || strings.HasPrefix(m.Guest+"/", podmsg.SharedDir+"/") {
			return errdefs.Unsupportedf("a pod cannot have a mount at %q; give another guest path", m.Guest)
		}
		v.addOwned("copies", m.Guest, m.Dir, map[bool]uint32{true: 0o755, false: 0o600}[m.Dir])
		for _, alias := range plan.Places(m.Guest)[1:] {
			if aliasOf(plan) != "" {
				again := v.codeMounts[len(v.codeMounts)-1]
				again.MountPath, v.sources[alias] = alias, v.sources[m.Guest]
				v.codeMounts = append(v.codeMounts, again)
			}
		}
	}
	// A runtime may mount them in this order, and an alias can lie above or beneath another mount.
	slices.SortStableFunc(v.codeMounts, func(a, b corev1.VolumeMount) int {
		return strings.Count(a.MountPath, "/") - strings.Count(b.MountPath, "/")
	})
	for _, guest := range slices.Sorted(maps.Keys(v.sources)) {
		v.addParents(guest)
	}
	return nil
}

// aliasOf returns the workspace's second path, or "" if a pod cannot have a mount there.
func aliasOf(plan *backend.Plan) string {
	if alias := plan.Alias(); utf8.ValidString(alias) && !strings.Contains(alias, ":") && !strings.HasPrefix(alias+"/", podmsg.SharedDir+"/") {
		return alias
	}
	return ""
}

// addParents makes the folders that lead to a mount within another, which the runtime would make as root.
func (v *volumes) addParents(guest string) {
	parent := path.Dir(guest)
	for holder := parent; holder != "/"; holder = path.Dir(holder) {
		if source, ok := v.sources[holder]; ok {
			if holder != parent {
				v.entries = append(v.entries, podmsg.Entry{Path: source + parent[len(holder):], Dir: true, Mode: 0o755})
			}
			return
		}
	}
}
