//go:build linux

package relay

import (
	"os"

	"github.com/sable/sable/internal/relay/link"
)

// TrustFiles returns, by name, the files that the code needs in order to trust
// the sandbox's CA, if it has one: the CA alone, for clients that add it to
// their own roots, and after the image's roots, for those that replace them.
func TrustFiles(cfg link.Config) map[string][]byte {
	if cfg.CA == "" {
		return nil
	}
	var bundle []byte
	for _, path := range []string{
		"/etc/ssl/certs/ca-certificates.crt", // Debian, Alpine, Arch
		"/etc/pki/tls/certs/ca-bundle.crt",   // Fedora, RHEL
		"/etc/ssl/ca-bundle.pem",             // SUSE
		"/etc/ssl/cert.pem",
	} {
		if roots, err := os.ReadFile(path); err == nil {
			bundle = append(roots, '\n')
			break
		}
	}
	return map[string][]byte{link.CAFile: []byte(cfg.CA), link.BundleFile: append(bundle, cfg.CA...)}
}
