//go:build linux

package netproxy

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"fmt"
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
	bundle = append(bundle, cfg.CA...)
	return map[string][]byte{egressmsg.CAFile: []byte(cfg.CA), egressmsg.BundleFile: bundle, egressmsg.JavaFile: javaStore(bundle)}
}

// javaStore puts a PEM bundle in the format JKS, which every Java reads with no password.
func javaStore(bundle []byte) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	number := binary.BigEndian.AppendUint32
	text := func(to []byte, s string) []byte {
		return append(binary.BigEndian.AppendUint16(to, uint16(len(s))), s...)
	}
	var entries []byte
	var count uint32
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			count++
			entries = text(number(entries, trustedCertificate), fmt.Sprint("root-", count))
			entries = text(binary.BigEndian.AppendUint64(entries, 0), "X.509") // the date, then the kind
			entries = append(number(entries, uint32(len(block.Bytes))), block.Bytes...)
		}
	}
	store := append(number(number(number(nil, magic), version), count), entries...)
	// A program that gives the customary password checks this sum of it in UTF-16, the format's fixed words and the store.
	sum := sha1.Sum(append([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00tMighty Aphrodite"), store...))
	return append(store, sum[:]...)
}
