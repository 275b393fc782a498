package docker

import (
	"archive/tar"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sable/sable/internal/engine"
	"github.com/sable/sable/internal/mounts"
	"github.com/sable/sable/internal/wall"
	"github.com/sable/sable/internal/wire"
)

const (
	// maxMasks is the most masks and pins that are mounted for one folder. Past it a copy is quicker.
	maxMasks = 500
	// filesDir is where a container has the volume that holds its copies of single files.
	filesDir = "/.sable-files"
)

// chooseBinds returns who the code runs as, and the guest paths of the mounts
// that the daemon can bind for that user. The others are copied.
func chooseBinds(d *daemon, plan *wall.Plan, image *engine.Image) (as user, bound []string) {
	as = stranger
	if len(plan.Mounts) == 0 || !d.sharesFiles() {
		return as, nil
	}
	// Nothing is chowned, so the code must be the owner of what it writes. With
	// shifted ids it cannot be, and it is never root.
	shifted := d.has("rootless") || d.has("userns")
	candidates := slices.DeleteFunc(slices.Clone(plan.Mounts), func(m mounts.Mount) bool { return !bindable(&m, plan, image) })
	for _, writable := range []bool{true, false} {
		for _, m := range candidates {
			if owner := (user{m.ID.UID, m.ID.GID}); as == stranger && m.Writable == writable && !shifted && owner.uid != 0 {
				if as = owner; as.gid == 0 {
					as.gid = stranger.gid
				}
			}
		}
	}
	for _, m := range candidates {
		if m.ID.UID == as.uid && !shifted || !m.Writable && public(&m) {
			bound = append(bound, m.Guest)
		}
	}
	return as, bound
}

// bindable reports whether the daemon, which mounts by name and follows links,
// can carry out all that is decided for m without changing the host's folder.
func bindable(m *mounts.Mount, plan *wall.Plan, image *engine.Image) bool {
	if len(m.Masks)+len(m.Pins) > maxMasks || !utf8.ValidString(m.Host) || hasSubmounts(m.Host) {
		return false
	}
	points := slices.Clone(m.Pins)
	for _, mask := range m.Masks {
		points = append(points, mask.Path)
	}
	if slices.ContainsFunc(imageVolumes(image), func(dir string) bool { return strings.HasPrefix(dir, m.Guest+"/") }) {
		return false
	}
	inner := []string{wall.Home}
	for _, other := range plan.Mounts {
		inner = append(inner, other.Guest)
	}
	for _, guest := range inner {
		if rel, ok := strings.CutPrefix(guest, m.Guest+"/"); ok {
			points = append(points, rel)
		}
	}
	return !slices.ContainsFunc(points, func(rel string) bool {
		host := filepath.Join(m.Host, rel)
		resolved, err := filepath.EvalSymlinks(host)
		return err != nil || resolved != host || !utf8.ValidString(rel)
	})
}

// public reports whether anyone may read all that m shows.
func public(m *mounts.Mount) bool {
	return filepath.WalkDir(m.Host, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		rel := filepath.ToSlash(strings.TrimPrefix(file, m.Host+string(filepath.Separator)))
		if slices.ContainsFunc(m.Masks, func(mask mounts.Mask) bool { return mask.Hide && mask.Path == rel }) {
			if entry.IsDir() {
				return fs.SkipDir
			}
			return nil
		}
		info, err := entry.Info()
		if err == nil && info.Mode()>>6&0o5&^info.Mode() != 0 {
			err = fs.ErrPermission
		}
		return err
	}) == nil
}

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

// unmoved reports whether a host path is still the file that was checked.
func unmoved(m *mounts.Mount) bool {
	info, err := os.Lstat(m.Host)
	return err == nil && m.ID.Is(info)
}
