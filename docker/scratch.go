package docker

import (
	"archive/tar"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/engine"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wall"
)

func (l *layout) tmpfs(size, inodes, mode int64) string {
	options := fmt.Sprintf("rw,exec,nosuid,nodev,size=%d,mode=%o", size, mode)
	if l.daemon.Podman { // it has its own word for the owner, and none for inodes, which leaves them to the guest
		return options + ",U,notmpcopyup"
	}
	return fmt.Sprintf("%s,nr_inodes=%d,uid=%d,gid=%d", options, inodes, l.user.uid, l.user.gid)
}

// scratch gives the code its writable folders. The API cannot show the parts of
// one file system at several paths, so each has its own and the guest adds them up.
func (l *layout) scratch() {
	plan, duties := l.plan, &l.info.Duties
	for _, dir := range slices.Sorted(maps.Keys(wall.ScratchModes)) {
		switch {
		case plan.Mounted(dir):
		case plan.ScratchInMemory() || dir == wall.SharedMemory:
			l.inMemory(dir, wall.ScratchModes[dir])
		default:
			l.volume(dir, wall.ScratchModes[dir])
			duties.PolledScratch = append(duties.PolledScratch, dir)
		}
	}
	if duties.SumScratch = plan.ScratchInMemory(); duties.SumScratch {
		l.info.Weaken("disk", "polling", "the kernel caps each scratch folder at the limit, and their sum is polled", true)
	} else {
		l.info.Weaken("disk", "polling", "scratch space larger than half of the memory is in volumes whose size is polled", false)
	}
}

// inMemory gives the user an empty folder with a cap.
func (l *layout) inMemory(dir string, mode int64) {
	l.container.HostConfig.Tmpfs[dir] = l.tmpfs(min(l.plan.Disk, l.plan.Memory/2), l.plan.Inodes(), mode)
	duties := &l.info.Duties
	duties.Scratch = append(duties.Scratch, dir)
	// gVisor neither caps nor counts inodes.
	if l.level == sable.LevelUserKernel || !l.plan.ScratchInMemory() {
		duties.PolledScratch = append(duties.PolledScratch, dir)
	}
}

// volume gives the user an empty folder on the daemon's disk, which goes with the container.
func (l *layout) volume(dir string, mode int64) {
	host := &l.container.HostConfig
	host.Mounts = append(host.Mounts, engine.Mount{
		Type: "volume", Target: dir, VolumeOptions: &engine.VolumeOptions{NoCopy: true, Labels: l.container.Labels},
	})
	l.give(dir, tar.Header{Typeflag: tar.TypeDir, Name: "/", Mode: mode})
	// The daemon would make the way to a mount beneath it, and keep that for root.
	beneath := imageVolumes(&l.image)
	for _, m := range l.plan.Mounts {
		beneath = append(beneath, m.Guest)
	}
	for _, point := range beneath {
		if parent := path.Dir(point); mounts.Within(parent, dir) && l.holder(parent) == dir {
			for end := len(dir) + 1; end <= len(parent); end++ {
				if end == len(parent) || parent[end] == '/' {
					l.give(dir, tar.Header{Typeflag: tar.TypeDir, Name: parent[len(dir)+1:end] + "/", Mode: 0o755})
				}
			}
		}
	}
}

// give has an entry of a volume made for the user.
func (l *layout) give(volume string, entry tar.Header) {
	entry.Uid, entry.Gid = l.user.uid, l.user.gid
	l.handOver[volume] = append(l.handOver[volume], archived{Header: entry})
}

// holder returns the innermost mount or scratch folder that holds a path, or "".
func (l *layout) holder(file string) string {
	for ; file != "/"; file = path.Dir(file) {
		if wall.ScratchModes[file] != 0 || l.plan.Mounted(file) {
			return file
		}
	}
	return ""
}

// imageVolumes returns the clean paths of the image's VOLUMEs.
func imageVolumes(image *engine.Image) []string {
	var dirs []string
	for dir := range image.Config.Volumes {
		dirs = append(dirs, path.Join("/", dir))
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// sealVolumes takes the place of the image's VOLUMEs, for each of which the
// daemon would make a writable folder with no cap. The code sees what the image
// has there, read-only like the rest. Beneath a writable folder, it sees more of that.
func (l *layout) sealVolumes() {
	host := &l.container.HostConfig
	for _, dir := range imageVolumes(&l.image) {
		switch holder := l.holder(dir); {
		case holder == dir || dir == wall.Runtime || dir == kitDir:
		case holder != "" && (l.plan.Mounted(holder) || !l.plan.ScratchInMemory()):
			l.volume(dir, 0o755) // it is polled with its holder
		case holder != "":
			l.inMemory(dir, 0o755)
		default:
			host.Mounts = append(host.Mounts, engine.Mount{
				Type: "volume", Source: volumeName("image", l.image.ID, dir), Target: dir, ReadOnly: true,
				VolumeOptions: &engine.VolumeOptions{Labels: map[string]string{labelCache: "image"}},
			})
		}
	}
}

// sealPodmansScratch takes the place of the writable folders with no cap that Podman adds to a read-only root.
func (l *layout) sealPodmansScratch() {
	for _, dir := range []string{"/run", "/var/tmp"} {
		if l.daemon.Podman && !l.plan.Mounted(dir) && !slices.Contains(imageVolumes(&l.image), dir) {
			l.container.HostConfig.Tmpfs[dir] = "ro,nosuid,nodev,mode=755"
		}
	}
}
