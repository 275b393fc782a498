package docker

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/docker/cli/cli/connhelper"
	dockercontext "github.com/docker/cli/cli/context/docker"
	"github.com/docker/cli/cli/context/store"
	"github.com/docker/go-connections/tlsconfig"
	"github.com/moby/moby/client"

	"github.com/sable/sable/internal/base/errdefs"
)

// endpoint is a daemon's address, and how to verify the daemon if it is reached over TCP.
type endpoint struct {
	host       string // spelled as DOCKER_HOST is
	certDir    string // empty for no TLS
	skipVerify bool
}

// locate finds the daemon that the docker command would use: at host if that is
// not empty, else at DOCKER_HOST, else in DOCKER_CONTEXT or the current context.
func locate(host string) (endpoint, error) {
	e := endpoint{host: cmp.Or(host, os.Getenv("DOCKER_HOST"))}
	if e.host == "" {
		name, err := contextName()
		if err != nil {
			return e, err
		}
		if name != "" && name != "default" {
			return fromContext(name)
		}
		e.host = defaultHost()
	}
	// client.FromEnv would skip verifying the daemon unless DOCKER_TLS_VERIFY is set.
	if os.Getenv("DOCKER_TLS_VERIFY") != "" || os.Getenv("DOCKER_TLS") != "" {
		e.certDir = cmp.Or(os.Getenv("DOCKER_CERT_PATH"), configDir())
	}
	return e, nil
}

func configDir() string {
	home, _ := os.UserHomeDir()
	return cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(cmp.Or(home, "/"), ".docker"))
}

// contextName reads one field of Docker's config, whose own loader also fails on a bad credential.
func contextName() (string, error) {
	if name := os.Getenv("DOCKER_CONTEXT"); name != "" {
		return name, nil
	}
	var config struct{ CurrentContext string }
	path := filepath.Join(configDir(), "config.json")
	text, err := os.ReadFile(path)
	if len(text) > 0 {
		err = json.Unmarshal(text, &config)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return "", errdefs.Unavailablef("cannot read the current Docker context from %s: %v; repair that file, or set DOCKER_HOST", path, err)
	}
	return config.CurrentContext, nil
}

func fromContext(name string) (endpoint, error) {
	kind := store.EndpointTypeGetter(dockercontext.DockerEndpoint, func() any { return &dockercontext.EndpointMeta{} })
	contexts := store.New(filepath.Join(configDir(), "contexts"), store.NewConfig(nil, kind))
	var found dockercontext.EndpointMeta
	metadata, err := contexts.GetMetadata(name)
	if err == nil {
		found, err = dockercontext.EndpointFromContext(metadata)
	}
	if err != nil {
		return endpoint{}, errdefs.Unavailablef("cannot read the Docker context %q: %v; choose one that `docker context ls` shows", name, err)
	}
	certDir := filepath.Join(contexts.GetStorageInfo(name).TLSPath, dockercontext.DockerEndpoint)
	if !found.SkipTLSVerify {
		certDir = ifExists(certDir)
	}
	return endpoint{found.Host, certDir, found.SkipTLSVerify}, nil
}

// ifExists returns path, or "" if nothing is there.
func ifExists(path string) string {
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return path
}

// defaultHost is Docker's usual socket or, if only that exists, a rootless daemon's or Podman's.
func defaultHost() string {
	if runtime.GOOS == "windows" {
		return client.DefaultDockerHost
	}
	sockets := []string{"/var/run/docker.sock"}
	if dir := os.Getenv("XDG_RUNTIME_DIR"); dir != "" {
		sockets = append(sockets, dir+"/docker.sock", dir+"/podman/podman.sock")
	}
	for _, socket := range append(sockets, "/run/podman/podman.sock") {
		if _, err := os.Stat(socket); err == nil {
			return "unix://" + socket
		}
	}
	return client.DefaultDockerHost
}

// clientOptions lead Moby's client to the endpoint. Over TCP and SSH they replace its
// transport, which would send requests, and so registry credentials, to HTTP_PROXY.
func (e endpoint) clientOptions() ([]client.Opt, error) {
	scheme, address, ok := strings.Cut(e.host, "://")
	if !ok {
		scheme, address = "tcp", e.host
	}
	shown := e.host
	if at := strings.LastIndex(address, "@"); at >= 0 { // a password may come before it
		shown = scheme + "://..." + address[at:]
	}
	malformed := errdefs.Unavailablef("%q is not a Docker daemon's address; write unix:///PATH, tcp://HOST:PORT, ssh://USER@HOST or npipe:////./pipe/NAME", shown)
	transport := &http.Transport{DialContext: new(net.Dialer).DialContext, DisableKeepAlives: true}
	direct := &http.Client{Transport: transport, CheckRedirect: client.CheckRedirect}
	switch {
	case address == "":
	case scheme == "unix" || scheme == "npipe":
		return []client.Opt{client.WithHost(e.host)}, nil
	case scheme == "ssh":
		helper, err := connhelper.GetConnectionHelper(e.host)
		if err != nil { // the outer error may quote a password
			return nil, errdefs.Unavailablef("the Docker daemon's address cannot be used: %v; write ssh://USER@HOST[:PORT]", errors.Unwrap(err))
		}
		transport.DialContext = helper.Dialer
		return []client.Opt{client.WithHost(helper.Host), client.WithHTTPClient(direct)}, nil
	case scheme == "tcp":
		parsed, err := url.Parse("tcp://" + address)
		if err != nil || parsed.User != nil || strings.Trim(parsed.Path, "/") != "" {
			return nil, malformed
		}
		port := "2375"
		if e.certDir != "" {
			port = "2376"
			file := func(name string) string { return ifExists(filepath.Join(e.certDir, name)) }
			transport.TLSClientConfig, err = tlsconfig.Client(tlsconfig.Options{
				CAFile: file("ca.pem"), CertFile: file("cert.pem"), KeyFile: file("key.pem"), ExclusiveRootPools: true, InsecureSkipVerify: e.skipVerify,
			})
			if err != nil {
				return nil, errdefs.Unavailablef("cannot load the Docker certificates in %s: %v; repair them, or correct DOCKER_CERT_PATH", e.certDir, err)
			}
		}
		address = net.JoinHostPort(cmp.Or(parsed.Hostname(), "localhost"), cmp.Or(parsed.Port(), port))
		return []client.Opt{client.WithHost("tcp://" + address), client.WithHTTPClient(direct)}, nil
	}
	return nil, malformed
}
