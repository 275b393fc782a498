package docker

import (
	"archive/tar"
	"path"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/sable/sable/internal/engine"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wire"
)

// filesDir is where a container has the volume that holds its copies of single files.
const filesDir = "/.sable-files"

func (l *layout) bind(source, target string, writable bool) {
	host := &l.container.HostConfig
	// A submount would stay writable beneath a read-only bind.
	host.Mounts = append(host.Mounts, engine.Mount{
		Type: "bind", Source: source, Target: target, ReadOnly: !writable, BindOptions: &engine.BindOptions{NonRecursive: true},
	})
}

// folders shows the plan's mounts. files is the path of the volume for copies of
// single files, if there are any.
func (l *layout) folders(bound []string, volume, files string) {
	host := &l.container.HostConfig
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
			l.give(filesDir, tar.Header{Name: name, Mode: 0o600})
			host.Binds = append(host.Binds, files+"/"+name+":"+m.Guest)
		}
		copied = append(copied, m)
	}
	if files != "" {
		host.Mounts = append(host.Mounts, engine.Mount{Type: "volume", Source: volume, Target: filesDir, VolumeOptions: &engine.VolumeOptions{NoCopy: true}})
	}
	l.info.Copy(copied)
	l.info.PollMounts(l.plan.Mounts)
}

func (l *layout) bindFolder(m *mounts.Mount) {
	l.bind(m.Host, m.Guest, m.Writable)
	l.survey.Paths = append(l.survey.Paths, wire.Text(m.Guest))
	// What another mount covers needs no mask, and what a mask covers needs no pin.
	open := func(rel string) bool { return l.holder(path.Join(m.Guest, rel)) == m.Guest }
	masked := func(rel string) bool {
		return slices.ContainsFunc(m.Masks, func(mask mounts.Mask) bool { return mounts.Within(rel, mask.Path) })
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
			source = l.kit.path + "/" + emptyDir
		case mask.Hide:
			source = l.kit.path + "/" + emptyFile
		}
		l.bind(source, path.Join(m.Guest, mask.Path), false)
	}
}
