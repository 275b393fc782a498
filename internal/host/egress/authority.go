package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"time"
)

// authority is one sandbox's CA. It signs a certificate for each host that has
// a secret, and then its key is dropped.
type authority struct {
	pem     string
	configs map[host]*tls.Config
}

func newAuthority(secrets []secret) (*authority, error) {
	root, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Sable sandbox CA"}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, MaxPathLenZero: true,
	}, nil)
	if err != nil {
		return nil, err
	}
	a := &authority{
		pem:     string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw})),
		configs: map[host]*tls.Config{},
	}
	for _, s := range secrets {
		template := &x509.Certificate{
			Subject: pkix.Name{Organization: []string{"Sable sandbox"}}, KeyUsage: x509.KeyUsageDigitalSignature,
			ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}
		if s.to.name != "" {
			template.DNSNames = []string{s.to.name}
		} else {
			template.IPAddresses = []net.IP{s.to.addr.AsSlice()}
		}
		leaf, err := issue(template, root)
		if err != nil {
			return nil, err
		}
		a.configs[s.to.host] = &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: []string{"http/1.1"}}
	}
	return a, nil
}

// issue makes a key and a certificate, signed by parent or else by itself.
func issue(template *x509.Certificate, parent *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// A VM's clock can lag the host's.
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -1), time.Now().AddDate(1, 0, 0)
	template.BasicConstraintsValid = true
	if parent == nil {
		parent = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Leaf, key.Public(), parent.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, nil
}
