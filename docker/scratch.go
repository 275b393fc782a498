package docker

import (
	"archive/tar"
	"fmt"
	"path"
	"slices"

	"github.com/moby/moby/api/types/mount"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/protocol"
)

func (l *layout) tmpfs(size, inodes, mode int64) string {
	options := fmt.Sprintf("rw,exec,nosuid,nodev,size=%d,mode=%o", size, mode)
	if l.daemon.podman { // it has its own word for the owner, and none for inodes, which leaves them to the guest
		return options + ",U,notmpcopyup"
	}
	return fmt.Sprintf("%s,nr_inodes=%d,uid=%d,gid=%d", options, inodes, l.user.uid, l.user.gid)
}

// scratch gives the code its writable folders. The API cannot show the parts of
// one file system at several paths, so each has its own and the guest adds them up.
func (l *layout) scratch() {
	plan, guestConfig := l.plan, &l.info.BackendConfig
	for _, dir := range plan.ScratchDirs() {
		switch {
		case plan.ScratchInMemory() || dir == protocol.SharedMemory:
			l.inMemory(dir, protocol.ScratchModes[dir])
		default:
			l.volume(dir, protocol.ScratchModes[dir])
			guestConfig.PolledScratch = append(guestConfig.PolledScratch, dir)
		}
	}
	if l.daemon.podman && plan.Mounted("/var") && !plan.Mounted("/var/tmp") { // it would add a writable folder with no cap
		l.host.Tmpfs["/var/tmp"] = "ro,nosuid,nodev,mode=755"
	}
	guestConfig.SumScratch = plan.ScratchInMemory()
	if guestConfig.SumScratch {
		l.info.Weaken("disk", "polling", "the kernel caps each scratch folder at the limit, and their sum is polled", true)
	} else {
		l.info.Weaken("disk", "polling", "scratch space larger than half of the memory is in volumes whose size is polled", false)
	}
}

// inMemory gives the user an empty folder with a cap.
func (l *layout) inMemory(dir string, mode int64) {
	l.host.Tmpfs[dir] = l.tmpfs(min(l.plan.Disk, l.plan.Memory/2), l.plan.Inodes(), mode)
	guestConfig := &l.info.BackendConfig
	guestConfig.Scratch = append(guestConfig.Scratch, dir)
	// gVisor neither caps nor counts inodes.
	if l.level == sable.LevelUserKernel || !l.plan.ScratchInMemory() {
		guestConfig.PolledScratch = append(guestConfig.PolledScratch, dir)
	}
}

// volume gives the user an empty folder on the daemon's disk, which goes with the container.
func (l *layout) volume(dir string, mode int64) {
	l.mountVolume("", dir)
	l.prepareVolume(dir, mode)
}

// mountVolume has the daemon make the volume if it is missing. One with a name outlasts the container.
func (l *layout) mountVolume(name, dir string) {
	l.host.Mounts = append(l.host.Mounts, mount.Mount{
		Type: mount.TypeVolume, Source: name, Target: dir, VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: l.config.Labels},
	})
}

// prepareVolume gives the volume at dir to the user.
func (l *layout) prepareVolume(dir string, mode int64) {
	l.addToVolume(dir, tar.Header{Typeflag: tar.TypeDir, Name: "/", Mode: mode})
	if l.daemon.podman {
		l.keepEmpty(dir)
	}
	// The daemon would make the folders that lead to a mount beneath it, and they would belong to root.
	beneath := slices.Clone(l.image.volumes)
	for _, m := range l.plan.Mounts {
		beneath = append(beneath, l.places(m.Guest)...)
	}
	for _, point := range beneath {
		if parent := path.Dir(point); slashpath.Within(parent, dir) && l.holder(parent) == dir {
			for end := len(dir) + 1; end <= len(parent); end++ {
				if end == len(parent) || parent[end] == '/' {
					l.addToVolume(dir, tar.Header{Typeflag: tar.TypeDir, Name: parent[len(dir)+1:end] + "/", Mode: 0o755})
				}
			}
		}
	}
}

// addToVolume has an entry made in a volume, owned by the user.
func (l *layout) addToVolume(volume string, entry tar.Header) {
	entry.Uid, entry.Gid = l.user.uid, l.user.gid
	l.volumeEntries[volume] = append(l.volumeEntries[volume], tarEntry{Header: entry})
}

// holder returns the innermost mount or scratch folder that holds a path, or "".
func (l *layout) holder(file string) string {
	for ; file != "/"; file = path.Dir(file) {
		if protocol.ScratchModes[file] != 0 || l.plan.Mounted(file) || file == l.alias {
			return file
		}
	}
	return ""
}

// sealVolumes mounts something at each of the image's VOLUMEs, where the daemon would
// otherwise make a writable folder with no cap. The code sees what the image has there,
// read-only like the rest. A VOLUME beneath a writable folder is empty, writable and capped.
func (l *layout) sealVolumes() {
	for _, dir := range l.image.volumes {
		switch holder := l.holder(dir); {
		case holder == dir || dir == protocol.Runtime || dir == guestDir:
		case holder != "" && holder == l.alias:
			l.inMemory(dir, 0o755)
		case holder != "" && (l.plan.Mounted(holder) || !l.plan.ScratchInMemory()):
			l.volume(dir, 0o755) // it is polled with its holder
		case holder != "":
			l.inMemory(dir, 0o755)
		default:
			l.host.Mounts = append(l.host.Mounts, mount.Mount{
				Type: mount.TypeVolume, Source: volumeName("image", l.image.id, dir), Target: dir, ReadOnly: true,
				VolumeOptions: &mount.VolumeOptions{Labels: map[string]string{labelCache: "image"}},
			})
		}
	}
}
