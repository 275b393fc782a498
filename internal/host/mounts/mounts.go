// Package mounts decides, on the host, what a sandbox may see of host folders.
// Back ends carry the decision out.
package mounts

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/slashpath"
	"github.com/sable/sable/internal/base/statedir"
	"github.com/sable/sable/internal/workspace/policy"
)

// Request asks for a host path in the sandbox.
type Request struct {
	Host, Guest string
	Writable    bool
}

// Policy applies to all of a sandbox's mounts.
type Policy struct {
	Hide    []string // globs, as in policy.Config
	Redact  bool     // strip tokens from .npmrc and git's config
	Protect []string // host paths that stay read-only inside a writable mount
	Python  *Python  // whose environment stays read-only too
	State   string   // SABLE_HOME, or empty
	Unsafe  bool     // allow mounts that expose a whole home, the system or State
}

// Mount is a checked Request. Host is absolute and holds no links.
type Mount struct {
	Request
	Dir bool
	// ID is the file that was checked. Whoever mounts Host opens it, compares
	// the descriptor with ID, and mounts that descriptor (CVE-2021-30465).
	ID Identity
	// Alias, if not empty, is a second guest path that shows the same folder: the workspace's host path,
	// which virtual environments and build tools have recorded. Results and file calls speak of Guest.
	Alias string
	// Rules say what the code sees of a folder, and what becomes of its changes.
	Rules policy.Config
	// Masks are only for installed software. A user's folder has Rules.
	Masks []Mask
	// Sealed marks a folder of Sable's own that never changes, and all of which anyone may read.
	Sealed bool
	// Own marks a writable folder of Sable's own, such as a project's caches. It has no policy, no undo
	// and no list of changes, and needs no gate: a launcher binds it and polls its growth.
	Own bool
	// Public marks an installed folder or file that anyone may read, so that its owner need not be mapped.
	Public bool
}

// Identity tells one file from another. It is zero on Windows.
type Identity struct {
	Dev, Ino uint64
	UID, GID int
}

// Is reports whether info describes this file.
func (id Identity) Is(info fs.FileInfo) bool {
	other := IdentityOf(info)
	return id.Dev == other.Dev && id.Ino == other.Ino
}

// Mask is an entry of a bound folder that reads as empty.
type Mask struct {
	Path string // relative to the mount, with slashes; it may be a link, which is masked itself
	Dir  bool
}

// reserved are the guest paths that hold the sandbox together.
var reserved = []string{"/proc", "/sys", "/dev", "/sable"}

// Plan checks the requests. It reads no folder. Parents come before children.
func Plan(requests []Request, policy Policy) ([]Mount, error) {
	if err := CheckGlobs("{Hide}", policy.Hide); err != nil {
		return nil, err
	}
	var planned []Mount
	for _, request := range requests {
		m, err := check(request, policy)
		if err != nil {
			return nil, err
		}
		if m.Writable && !policy.Unsafe && inGitDirectory(m.Host) {
			return nil, errdefs.Invalidf("%q is inside a .git folder, where code could plant what git runs; mount it read-only, or pass {UnsafeMounts}", request.Host)
		}
		if slices.ContainsFunc(planned, func(other Mount) bool { return other.Guest == m.Guest }) {
			return nil, errdefs.Invalidf("two mounts have the guest path %q; give each its own", m.Guest)
		}
		planned = append(planned, m)
	}
	if err := refusePlantedLinks(requests, planned); err != nil {
		return nil, err
	}
	if policy.Python != nil {
		for _, env := range policy.Python.Mounts {
			policy.Protect = append(slices.Clip(policy.Protect), env.Host)
		}
	}
	for i := range planned {
		m := &planned[i]
		if m.Writable && slices.ContainsFunc(resolveAll(policy.Protect), func(p string) bool { return inside(m.Host, p) }) {
			return nil, errdefs.Invalidf("%q is part of Sable, its config or the {Python} environment, which the code must not change; "+
				"mount it read-only, or keep the environment in a folder of its own", m.Host)
		}
		m.Alias, m.Rules = m.alias(planned), m.rules(policy)
	}
	planned = withGit(planned, policy)
	inheritRules(planned)
	slices.SortFunc(planned, func(a, b Mount) int { return cmp.Compare(a.Guest, b.Guest) })
	return planned, nil
}

// refusePlantedLinks keeps the host from following, on its way to one mount's
// source, a link that an earlier sandbox could have made through another.
func refusePlantedLinks(requests []Request, planned []Mount) error {
	for _, request := range requests {
		for link := range linksOn(request.Host) {
			if slices.ContainsFunc(planned, func(m Mount) bool { return m.Writable && inside(link, m.Host) }) {
				return errdefs.Invalidf("cannot mount %q: it leads through the link %q, which code could have made, since it is in a writable mount; "+
					"check where the link points, and name that path", request.Host, link)
			}
		}
	}
	return nil
}

func check(request Request, policy Policy) (Mount, error) {
	m := Mount{Request: request}
	m.Guest = path.Clean(request.Guest)
	if !path.IsAbs(m.Guest) || m.Guest == "/" || strings.ContainsRune(m.Guest, 0) {
		return m, errdefs.Invalidf("cannot mount at %q; give an absolute guest path such as /data", request.Guest)
	}
	for _, dir := range reserved {
		if slashpath.Within(m.Guest, dir) {
			return m, errdefs.Invalidf("cannot mount at %q, because the sandbox needs %s; choose another guest path", m.Guest, dir)
		}
	}
	if request.Host == "" {
		return m, errdefs.Invalidf("the mount at %q has no host path; name a file or folder", m.Guest)
	}
	host, err := resolve(request.Host)
	var info fs.FileInfo
	if err == nil {
		info, err = os.Lstat(host)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return m, errdefs.Invalidf("cannot mount %q: it does not exist; create it or correct the path", request.Host)
	case err != nil:
		return m, errdefs.Invalidf("cannot mount %q: %v; check the path and its permissions", request.Host, err)
	case !info.IsDir() && !info.Mode().IsRegular():
		return m, errdefs.Invalidf("cannot mount %q: a socket, pipe or device would lead out of the sandbox; mount a file or folder", request.Host)
	case m.Writable && !info.IsDir() && info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0:
		return m, errdefs.Invalidf("%q is a set-id file; mount it read-only", request.Host)
	}
	m.Host, m.Dir, m.ID = host, info.IsDir(), IdentityOf(info)
	if what := tooBroad(host, policy.State); what != "" && !policy.Unsafe {
		return m, errdefs.Invalidf("mounting %q would expose %s; mount a narrower folder, or pass {UnsafeMounts}", request.Host, what)
	}
	return m, nil
}

// tooBroad names what host would expose that no one mounts by intent.
func tooBroad(host, state string) string {
	parent := filepath.Dir(host)
	if parent == host {
		return "the whole file system"
	}
	for _, system := range []string{"/proc", "/sys", statedir.RootRuntime} {
		if inside(host, system) {
			return "the host's " + system
		}
	}
	if host == "/dev" || host == "/run" {
		return "the host's " + host
	}
	homes := []string{"/root", "/home", "/Users"}
	if home, err := os.UserHomeDir(); err == nil {
		homes = append(homes, home)
	}
	if slices.ContainsFunc(resolveAll(homes), func(home string) bool { return inside(home, host) }) ||
		slices.Contains(resolveAll([]string{"/home", "/Users"}), parent) {
		return "a whole home folder"
	}
	for _, dir := range resolveAll([]string{state}) {
		if inside(dir, host) || inside(host, dir) {
			return "Sable's own state (SABLE_HOME)"
		}
	}
	return ""
}
