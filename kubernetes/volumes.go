package kubernetes

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/pod"
	"github.com/sable/sable/internal/wall"
)

const (
	// terminationLog is a file of the node's with no cap, which the kubelet lets
	// anyone write. So it lies in a folder that the code can neither enter nor change.
	terminationLog = pod.KitDir + "/shut/log"
	// largestPage rounds a size as tmpfs would, since the kubelet evicts a pod that has more than it asked for.
	largestPage = 64 << 10
)

var kitMount = object{"name": "kit", "mountPath": pod.KitDir, "readOnly": true}

// volumes are a pod's. An emptyDir belongs to root, so the init container makes
// folders in it as the code's user, and the code's container mounts those.
type volumes struct {
	declared []object
	staged   []object // the init container's mounts
	shown    []object // the code's
	entries  []pod.Entry
	// sources holds, by its path for the code, where the init container finds each writable mount.
	sources map[string]string

	inMemory, onDisk []string // the scratch folders
}

func staging(volume string) string { return pod.KitDir + "-" + volume }

func (v *volumes) declare(name, dir string, emptyDir object) {
	v.declared = append(v.declared, object{"name": name, "emptyDir": emptyDir})
	v.staged = append(v.staged, object{"name": name, "mountPath": dir})
}

func tmpfs(size int64) object {
	return object{"medium": "Memory", "sizeLimit": strconv.FormatInt((size+largestPage-1)/largestPage*largestPage, 10)}
}

func (v *volumes) addKit() {
	v.declare("kit", pod.KitDir, object{})
	v.shown = append(v.shown, kitMount)
	v.entries = append(v.entries, pod.Entry{Path: path.Dir(terminationLog), Dir: true}, pod.Entry{Path: terminationLog})
}

// give shows the code an empty folder or file of its own at guest.
func (v *volumes) give(volume, guest string, dir bool, mode uint32) {
	name := strconv.Itoa(len(v.shown))
	v.sources[guest] = path.Join(staging(volume), name)
	v.entries = append(v.entries, pod.Entry{Path: v.sources[guest], Dir: dir, Mode: mode})
	v.shown = append(v.shown, object{"name": volume, "subPath": name, "mountPath": guest})
}

func (v *volumes) addFolders(plan *wall.Plan, uid int) error {
	v.sources = map[string]string{}
	etc := wall.EtcFiles(uid, uid)
	for _, name := range []string{"passwd", "group", "hosts"} { // the runtime writes the others as the pod asks
		if !plan.Mounted("/etc/" + name) {
			v.entries = append(v.entries, pod.Entry{Path: pod.KitDir + "/" + name, Mode: 0o444, Content: etc[name]})
			v.shown = append(v.shown, object{"name": "kit", "subPath": name, "mountPath": "/etc/" + name, "readOnly": true})
		}
	}
	v.declare("runtime", staging("runtime"), tmpfs(wall.RuntimeSize))
	v.give("runtime", wall.Runtime, true, 0o755)

	v.declare("memory", staging("memory"), tmpfs(min(plan.Disk, plan.Memory/2)))
	if !plan.ScratchInMemory() { // the kubelet's eviction stands behind the guest's polling
		v.declare("disk", staging("disk"), object{"sizeLimit": strconv.FormatInt(2*plan.Disk+1<<30, 10)})
	}
	for _, dir := range slices.Sorted(maps.Keys(wall.ScratchModes)) {
		switch {
		case plan.Mounted(dir):
		case plan.ScratchInMemory() || dir == wall.SharedMemory:
			v.give("memory", dir, true, uint32(wall.ScratchModes[dir]))
			v.inMemory = append(v.inMemory, dir)
		default:
			v.give("disk", dir, true, uint32(wall.ScratchModes[dir]))
			v.onDisk = append(v.onDisk, dir)
		}
	}

	if len(plan.Mounts) > 0 {
		v.declare("copies", staging("copies"), object{})
	}
	for _, m := range plan.Mounts {
		if !utf8.ValidString(m.Guest) || strings.HasPrefix(m.Guest+"/", pod.KitDir+"/") {
			return fault.Unsupportedf("a pod cannot have a mount at %q; give another guest path", m.Guest)
		}
		v.give("copies", m.Guest, m.Dir, map[bool]uint32{true: 0o755, false: 0o600}[m.Dir])
	}
	for _, guest := range slices.Sorted(maps.Keys(v.sources)) {
		v.makeWay(guest)
	}
	return nil
}

// makeWay makes the folders that lead to a mount within another, which the runtime would keep for root.
func (v *volumes) makeWay(guest string) {
	parent := path.Dir(guest)
	for holder := parent; holder != "/"; holder = path.Dir(holder) {
		if source, ok := v.sources[holder]; ok {
			if holder != parent {
				v.entries = append(v.entries, pod.Entry{Path: source + parent[len(holder):], Dir: true, Mode: 0o755})
			}
			return
		}
	}
}
