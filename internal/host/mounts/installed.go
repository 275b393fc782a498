package mounts

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/protocol"
)

// Installed is software of the host's that the host image lacks, such as a version manager's Python.
// It is bound read-only at its own paths, with no gate.
type Installed struct {
	Mounts []Mount
	Links  map[string]string // the targets of links to make, by their paths
}

// IsSystem reports whether a host path is part of the host image.
func IsSystem(p string) bool {
	return p == "/" || slices.ContainsFunc(systemDirs, func(dir string) bool { return inside(p, dir) })
}

var systemDirs = []string{"/usr", "/bin", "/sbin", "/lib", "/lib64"}

// Bind adds the file or folder at host, unless a link leads to it, or no mount may show it. It hides
// those of secrets, which are relative to it, that exist, and the sockets that are bound in it. It reads no folder.
func (in *Installed) Bind(host string, secrets []string, sockets Sockets, state string) bool {
	m, err := check(Request{Host: host, Guest: host}, Policy{State: state})
	if err != nil || m.Host != host {
		return false
	}
	for _, rel := range slices.Concat(secrets, sockets.Beneath(host)) {
		if info, err := os.Lstat(filepath.Join(host, rel)); err == nil && (info.Size() > 0 || !info.Mode().IsRegular()) {
			m.Masks = append(m.Masks, Mask{Path: rel, Dir: info.IsDir()})
		}
	}
	public := fs.FileMode(0o004)
	if m.Dir {
		public = 0o005
	}
	if info, err := os.Lstat(host); err == nil {
		m.Public = info.Mode()&public == public
	}
	in.Mounts = append(in.Mounts, m)
	return true
}

// Link adds a symbolic link.
func (in *Installed) Link(at, target string) {
	if in.Links == nil {
		in.Links = map[string]string{}
	}
	in.Links[at] = target
}

// Follow adds the links by which named leads to real on the host. Since the sandbox may have
// no room for one of them, such as a link at /home, it also adds one that leads all the way.
func (in *Installed) Follow(named, real string) {
	if named = filepath.Clean(named); named != real {
		in.Link(named, real)
		maps.Copy(in.Links, linksOn(named))
	}
}

// Beside returns all of python, which may be nil, and what of in has room beside that and the planned mounts.
func (in *Installed) Beside(python *Python, planned []Mount) (all Installed) {
	if python != nil {
		all.Mounts = slices.Clone(python.Mounts)
	}
	var taken []string
	for _, m := range slices.Concat(planned, all.Mounts) {
		taken = append(taken, m.Guest)
		if m.Alias != "" {
			taken = append(taken, m.Alias)
		}
	}
	covered := func(p string) bool {
		return slices.ContainsFunc(taken, func(dir string) bool { return inside(p, dir) })
	}
	if python != nil {
		for at, target := range python.Links {
			if !covered(at) {
				all.Link(at, target)
			}
		}
		taken = slices.AppendSeq(taken, maps.Keys(all.Links))
	}
	for _, m := range slices.SortedFunc(slices.Values(in.Mounts), func(a, b Mount) int { return strings.Compare(a.Guest, b.Guest) }) {
		if !covered(m.Guest) {
			all.Mounts, taken = append(all.Mounts, m), append(taken, m.Guest)
		}
	}
	for _, at := range slices.Sorted(maps.Keys(in.Links)) {
		covers := func(p string) bool { return inside(p, at) }
		isReserved := slices.ContainsFunc(reserved, func(dir string) bool { return inside(at, dir) }) || inside(at, protocol.Workspace) || inside(at, "/etc")
		if !covered(at) && !IsSystem(at) && !isReserved && !slices.ContainsFunc(taken, covers) && !slices.ContainsFunc(essential, covers) {
			all.Link(at, in.Links[at])
			taken = append(taken, at)
		}
	}
	return all
}
