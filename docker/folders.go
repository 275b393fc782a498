package docker

import (
	"archive/tar"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/moby/moby/api/types/mount"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
)

// filesDir is where a container has the volume that holds its copies of single files.
const filesDir = "/.sable-files"

func (l *layout) bind(source, target string, writable bool) {
	// A submount would stay writable beneath a read-only bind.
	l.host.Mounts = append(l.host.Mounts, mount.Mount{
		Type: mount.TypeBind, Source: source, Target: target, ReadOnly: !writable, BindOptions: &mount.BindOptions{NonRecursive: true},
	})
}

// folders shows the plan's mounts. files is the path of the volume for copies of
// single files, if there are any.
func (l *layout) folders(bound []string, volume, files string) {
	var copied []mounts.Mount
	for i, m := range l.plan.Mounts {
		switch {
		case slices.Contains(bound, m.Guest):
			l.bindFolder(&m)
			continue
		case m.Dir:
			l.volume(m.Guest, 0o755)
		default:
			name := strconv.Itoa(i)
			l.addToVolume(filesDir, tar.Header{Name: name, Mode: 0o600})
			l.host.Binds = append(l.host.Binds, files+"/"+name+":"+m.Guest)
		}
		copied = append(copied, m)
	}
	if files != "" {
		l.host.Mounts = append(l.host.Mounts, mount.Mount{Type: mount.TypeVolume, Source: volume, Target: filesDir, VolumeOptions: &mount.VolumeOptions{NoCopy: true}})
	}
	l.info.Copy(copied)
	l.info.PollMounts(l.plan.Mounts)
}

func (l *layout) bindFolder(m *mounts.Mount) {
	l.bind(m.Host, m.Guest, m.Writable)
	l.survey.Paths = append(l.survey.Paths, protocol.Text(m.Guest))
	// What another mount covers needs no mask, and what a mask covers needs no pin.
	open := func(rel string) bool { return l.holder(path.Join(m.Guest, rel)) == m.Guest }
	masked := func(rel string) bool {
		return slices.ContainsFunc(m.Masks, func(mask mounts.Mask) bool { return slashpath.Within(rel, mask.Path) })
	}
	for _, pin := range m.Pins {
		if open(pin) && !masked(pin) {
			l.bind(filepath.Join(m.Host, pin), path.Join(m.Guest, pin), m.Writable)
		}
	}
	for _, mask := range m.Masks {
		source := filepath.Join(m.Host, mask.Path)
		switch {
		case !open(mask.Path):
			continue
		case mask.Hide && mask.Dir:
			source = l.guest.path + "/" + emptyDir
		case mask.Hide:
			source = l.guest.path + "/" + emptyFile
		}
		l.bind(source, path.Join(m.Guest, mask.Path), false)
	}
}
