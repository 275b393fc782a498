package egress

import (
	"crypto/x509"
	"os"

	"github.com/sable/sable/internal/base/errdefs"
)

// loadRoots returns the system's roots with those in file and in the PEM text more, or nil if
// there are only the system's. Go reads SSL_CERT_FILE itself, but not on every system, once
// only, and in silence when it is wrong.
func loadRoots(file string, more []byte) (*x509.CertPool, error) {
	if file == "" && len(more) == 0 {
		return nil, nil
	}
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	if file != "" {
		if certs, err := os.ReadFile(file); err != nil || !roots.AppendCertsFromPEM(certs) {
			return nil, errdefs.Invalidf("SSL_CERT_FILE names %s, from which no certificate can be read; correct it or unset it", file)
		}
	}
	roots.AppendCertsFromPEM(more)
	return roots, nil
}
