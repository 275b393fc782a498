package cli

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/sable/sable/internal/host/portproxy"
)

const (
	defaultListen = "127.0.0.1:7411"
	anyLocalPort  = "127.0.0.1:0"
)

// listenFlags say where a server listens.
type listenFlags struct {
	listen, proxyListen, proxyURL string
	certFile, keyFile             string
	hostnames                     []string
}

func (f *listenFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.listen, "listen", defaultListen, "the `address`: HOST:PORT, or unix:PATH for a socket")
	flags.StringVar(&f.certFile, "tls-cert", "", "serve HTTPS with the certificate chain in this PEM `file`")
	flags.StringVar(&f.keyFile, "tls-key", "", "the `file` with the certificate's private key")
	flags.StringArrayVar(&f.hostnames, "hostname", nil, "a `name` that clients call this server by, besides localhost, addresses and the certificate's names")
	flags.StringVar(&f.proxyListen, "proxy-listen", "", "the `address` of the proxy to ports in sandboxes, or off (default a free port if --listen is on loopback, else off)")
	flags.StringVar(&f.proxyURL, "proxy-url", "", "the `URL` at which clients find that proxy; https://*.DOMAIN gives each port its own origin (default http://*.localhost:PORT on loopback)")
}

// listeners are a server's sockets.
type listeners struct {
	api, proxy    net.Listener // proxy may be nil
	url, proxyURL string
	proxyDirect   bool // proxyURL is that listener's
	hosts         []string
}

func (at *listeners) close() {
	for _, l := range []net.Listener{at.api, at.proxy} {
		if l != nil {
			l.Close()
		}
	}
}

func (f *listenFlags) open(log *slog.Logger) (*listeners, error) {
	at := &listeners{hosts: f.hostnames}
	secure, err := f.tlsConfig()
	if err != nil {
		return nil, err
	} else if secure != nil {
		at.hosts = append(at.hosts, secure.Certificates[0].Leaf.DNSNames...)
	}
	if at.api, at.url, err = listen("--listen", f.listen, secure, listenTCP); err != nil {
		return nil, err
	}
	proxyListen := f.proxyListen
	if address, ok := at.api.Addr().(*net.TCPAddr); ok {
		if name, _, _ := net.SplitHostPort(f.listen); name != "" {
			at.hosts = append(at.hosts, name)
		}
		if address.IP.IsLoopback() {
			proxyListen = cmp.Or(proxyListen, net.JoinHostPort(address.IP.String(), "0"))
		} else if secure == nil {
			log.Warn("keys cross the network in the clear; give --tls-cert and --tls-key, or keep a TLS proxy in front")
		}
	}
	if f.proxyURL != "" && (f.proxyListen == "" || f.proxyListen == "off") {
		err = errors.New("--proxy-url needs a proxy at a known address; give --proxy-listen too")
	} else if proxyListen != "" && proxyListen != "off" {
		at.proxy, at.proxyURL, err = listen("--proxy-listen", proxyListen, secure, portproxy.Listen)
	}
	at.proxyURL, at.proxyDirect = cmp.Or(f.proxyURL, at.proxyURL), f.proxyURL == ""
	if err == nil && strings.HasPrefix(at.proxyURL, "unix:") {
		err = errors.New("a proxy on a Unix socket has no URL of its own; give --proxy-url too")
	}
	if err != nil {
		at.close()
		return nil, err
	}
	return at, nil
}

func (f *listenFlags) tlsConfig() (*tls.Config, error) {
	if f.certFile == "" && f.keyFile == "" {
		return nil, nil
	}
	if f.certFile == "" || f.keyFile == "" {
		return nil, errors.New("TLS needs a certificate and its key; give both --tls-cert and --tls-key")
	}
	cert, err := tls.LoadX509KeyPair(f.certFile, f.keyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot load the certificate: %w; give --tls-cert and --tls-key a matching pair of PEM files", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{cert}, NextProtos: []string{"h2", "http/1.1"}}, nil
}

func listenTCP(address string) (net.Listener, error) { return net.Listen("tcp", address) }

func listen(flag, address string, secure *tls.Config, tcp func(address string) (net.Listener, error)) (l net.Listener, url string, err error) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		path = strings.TrimPrefix(path, "//")
		l, err = listenUnix(path)
		url = "unix:" + path
	} else if _, _, err = net.SplitHostPort(address); err == nil { // "" would mean every interface
		l, err = tcp(address)
		if err == nil && secure != nil {
			url = "https://" + l.Addr().String()
		} else if err == nil {
			url = "http://" + l.Addr().String()
		}
	}
	if err != nil {
		return nil, "", fmt.Errorf("cannot listen on %q: %w; give %s a free HOST:PORT, or unix:PATH", address, err, flag)
	}
	if secure != nil {
		l = tls.NewListener(l, secure)
	}
	return l, url, nil
}

// listenUnix takes the place of a socket that a killed server left, and of nothing else.
func listenUnix(path string) (net.Listener, error) {
	if path == "" {
		return nil, errors.New("it has no path")
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", path); err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // a failure shows below
		}
	}
	return net.Listen("unix", path)
}
