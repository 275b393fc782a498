package egress

import (
	"slices"

	"github.com/sable/sable/internal/base/errdefs"
)

// googleStorage serves the Go module proxy's large downloads, and much else.
const googleStorage = "storage.googleapis.com"

func presets() map[string][]string {
	return map[string][]string{
		"@pypi":   {"pypi.org", "files.pythonhosted.org"},
		"@npm":    {"registry.npmjs.org", "registry.yarnpkg.com"},
		"@go":     {"proxy.golang.org", "sum.golang.org", googleStorage},
		"@crates": {"index.crates.io", "static.crates.io", "crates.io"},
		"@maven":  {"repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org", "plugins-artifacts.gradle.org"},
		"@apt": {
			"deb.debian.org", "security.debian.org", "cdn-fastly.deb.debian.org",
			"archive.ubuntu.com", "*.archive.ubuntu.com", "security.ubuntu.com", "ports.ubuntu.com",
		},
		"@github": {
			"github.com", "api.github.com", "codeload.github.com", "raw.githubusercontent.com",
			"objects.githubusercontent.com", "release-assets.githubusercontent.com",
			// Git LFS: its API, downloads, uploads, and the raw view of its files.
			"lfs.github.com", "github-cloud.githubusercontent.com", "github-cloud.s3.amazonaws.com", "media.githubusercontent.com",
		},
	}
}

// presetOf returns the preset that a client of h needs, or "".
func presetOf(h host) errdefs.Text {
	for name, hosts := range presets() {
		if slices.Contains(hosts, h.name) && h.name != googleStorage {
			return errdefs.Text(name) // a constant
		}
	}
	return ""
}
