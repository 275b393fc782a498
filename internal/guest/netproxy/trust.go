//go:build linux

package netproxy

import (
	"os"

	"github.com/sable/sable/internal/protocol/egressmsg"
)

// TrustFiles returns, by name, the files that the code needs in order to trust
// the sandbox's CA, if it has one: the CA alone, for clients that add it to
// their own roots, and after the image's roots, for those that replace them.
func TrustFiles(cfg egressmsg.Config) map[string][]byte {
	if cfg.CA == "" {
		return nil
	}
	var bundle []byte
	for _, path := range egressmsg.SystemRoots {
		if roots, err := os.ReadFile(path); err == nil {
			bundle = append(roots, '\n')
			break
		}
	}
	return map[string][]byte{egressmsg.CAFile: []byte(cfg.CA), egressmsg.BundleFile: append(bundle, cfg.CA...)}
}
