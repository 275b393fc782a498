package agent

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"fmt"
)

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
