// Package egresstest serves, on loopback, the sites that tests of egress fetch.
package egresstest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"
)

// Site is one handler behind a plain port and a TLS port of 127.0.0.1.
type Site struct {
	Port, TLSPort int
	// CA is the PEM certificate that verifies the site, and CAFile holds it.
	CA, CAFile string

	mu   sync.Mutex
	seen []*http.Request
}

// NewSite serves handler until the test ends, with a certificate for names.
func NewSite(t testing.TB, handler http.Handler, names ...string) *Site {
	t.Helper()
	s := &Site{CAFile: filepath.Join(t.TempDir(), "site.pem")}
	cert := selfSigned(t, names)
	s.CA = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}))
	if err := os.WriteFile(s.CAFile, []byte(s.CA), 0o644); err != nil {
		t.Fatal(err)
	}
	start := func(how func(*httptest.Server)) int {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.mu.Lock()
			s.seen = append(s.seen, r.Clone(r.Context()))
			s.mu.Unlock()
			handler.ServeHTTP(w, r)
		}))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
		how(server)
		t.Cleanup(func() {
			server.CloseClientConnections()
			server.Close()
		})
		return server.Listener.Addr().(*net.TCPAddr).Port
	}
	s.Port, s.TLSPort = start((*httptest.Server).Start), start((*httptest.Server).StartTLS)
	return s
}

// Requests returns the heads of the requests that have arrived.
func (s *Site) Requests() []*http.Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.seen)
}

func selfSigned(t testing.TB, names []string) tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test site " + rand.Text()}, DNSNames: names,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

// ServeTCP handles each connection to a new port of 127.0.0.1, and closes it.
func ServeTCP(t testing.TB, handle func(*net.TCPConn)) (port int) {
	t.Helper()
	l, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	go func() {
		for {
			conn, err := l.AcceptTCP()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}()
	return l.Addr().(*net.TCPAddr).Port
}

// Echo is a handler for ServeTCP that sends back what it reads.
func Echo(conn *net.TCPConn) { _, _ = io.Copy(conn, conn) }
