// Package hostfs lists what the image named "host" shows of the system: its
// /usr, and the parts of /etc that programs need and that hold no credentials.
package hostfs

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/sable/sable/internal/base/slashpath"
)

// Entry is a path in the image. It is a link if Link is set, and else a
// read-only view of the host's Source.
type Entry struct {
	Path, Source, Link string
}

var top = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"}

// etc holds patterns for names directly in /etc. Files such as pip.conf, npmrc
// and gitconfig are left out because they may hold tokens.
var etc = []string{
	"alternatives", "ld.so.cache", "ca-certificates", "crypto-policies", "fonts", "localtime", "timezone",
	"mime.types", "protocols", "services", "os-release", "debian_version", "locale.alias", "terminfo", "inputrc",
	"matplotlibrc", "python3*", "perl", "R", "java", "java*-openjdk", "ImageMagick-*", "papersize",
}

// besideSecrets lie beside private keys, or beside settings that may hold a password, so they are named one by one.
var besideSecrets = []string{
	"/etc/ssl/certs", "/etc/ssl/cert.pem", "/etc/ssl/openssl.cnf",
	"/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/tls/openssl.cnf", "/etc/pki/java",
	"/etc/maven/m2.conf", "/etc/m2.conf", "/etc/maven/logging",
}

// Entries returns those that exist on this machine.
func Entries() []Entry {
	paths := slices.Concat(top, besideSecrets)
	if dir, err := os.Open("/etc"); err == nil {
		names, _ := dir.Readdirnames(-1)
		dir.Close()
		for _, name := range names {
			if slices.ContainsFunc(etc, func(pattern string) bool { ok, _ := path.Match(pattern, name); return ok }) {
				paths = append(paths, "/etc/"+name)
			}
		}
	}
	var entries []Entry
	for _, p := range paths {
		info, err := os.Lstat(p)
		if err != nil {
			continue
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			entries = append(entries, Entry{Path: p, Source: p})
			continue
		}
		switch target, err := filepath.EvalSymlinks(p); {
		case err != nil:
		case p != "/usr" && slashpath.Within(target, "/usr"):
			entries = append(entries, Entry{Path: p, Link: target})
		default:
			entries = append(entries, Entry{Path: p, Source: target})
		}
	}
	return entries
}
