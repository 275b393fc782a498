package docker

import (
	"archive/tar"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/moby/moby/api/types/mount"

	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol"
	"github.com/sable/sable/internal/protocol/setup/enclosemsg"
)

// filesDir returns where a container has the volume that holds its copies of single files.
func (l *layout) filesDir() string {
	if l.plan.WritableRoot { // or root could fill it
		return enclosemsg.Closed + "/files"
	}
	return "/.sable-files"
}

func (l *layout) bind(source, target string) {
	// A submount would stay writable beneath a read-only bind.
	l.host.Mounts = append(l.host.Mounts, mount.Mount{
		Type: mount.TypeBind, Source: source, Target: target, ReadOnly: true, BindOptions: &mount.BindOptions{NonRecursive: true},
	})
}

// chooseAlias returns the workspace's second path, or "" if the daemon cannot mount there.
func (l *layout) chooseAlias() string {
	alias := l.plan.Alias()
	overlaps := func(dir string) bool { return slashpath.Within(alias, dir) || slashpath.Within(dir, alias) }
	if !utf8.ValidString(alias) || l.daemon.podman && strings.ContainsAny(alias, podmanMisreads) || overlaps(guestDir) || overlaps(l.filesDir()) {
		return ""
	}
	// No mount point can be made in a VOLUME that is sealed.
	if slices.ContainsFunc(l.image.volumes, func(dir string) bool { return strings.HasPrefix(alias, dir+"/") && protocol.ScratchModes[dir] == 0 }) {
		return ""
	}
	return alias
}

// places returns the paths at which the container has a mount.
func (l *layout) places(guest string) []string {
	if l.alias == "" {
		return []string{guest}
	}
	return l.plan.Places(guest)
}

// folders shows the plan's mounts. name is the sandbox's, and files is the path of its volume for copies of
// single files, if there are any.
func (l *layout) folders(bound []mounts.Mount, name, files string) {
	var copied []mounts.Mount
	for i, m := range l.plan.Mounts {
		places, number := l.places(m.Guest), strconv.Itoa(i)
		switch {
		case has(bound, &m):
			for _, guest := range places {
				l.bind(m.Host, guest)
			}
			l.survey.Paths = append(l.survey.Paths, protocol.Texts(places)...)
			continue
		case !m.Dir:
			l.addToVolume(l.filesDir(), tar.Header{Name: number, Mode: 0o600})
			for _, guest := range places {
				if !strings.Contains(guest, ":") {
					l.host.Binds = append(l.host.Binds, files+"/"+number+":"+guest)
				}
			}
		case len(places) == 1:
			l.volume(m.Guest, 0o755)
		default: // only a volume with a name can be mounted twice
			for _, guest := range places {
				l.mountVolume(name+"-"+number, guest)
			}
			l.prepareVolume(m.Guest, 0o755)
			l.survey.Paths = append(l.survey.Paths, protocol.Texts(places)...) // runsc may keep the two apart
		}
		copied = append(copied, m)
	}
	if files != "" {
		l.mountVolume(name, l.filesDir())
	}
	l.info.Copy(copied)
	l.info.PollMounts(l.plan.Mounts)
	l.info.BackendConfig.Alias = protocol.Text(l.alias)
}

func has(all []mounts.Mount, m *mounts.Mount) bool {
	return slices.ContainsFunc(all, func(other mounts.Mount) bool { return other.Guest == m.Guest })
}
