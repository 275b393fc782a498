package engine

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/sable/sable/internal/fault"
)

// Locate finds the daemon that the docker command would use: at host if that is
// not empty, else at DOCKER_HOST, else in DOCKER_CONTEXT or the current context.
func Locate(host string) (*Endpoint, error) {
	if host = cmp.Or(host, os.Getenv("DOCKER_HOST")); host == "" {
		name, err := contextName()
		if err != nil {
			return nil, err
		}
		if name != "" && name != "default" {
			return fromContext(name)
		}
		host = defaultHost()
	}
	return newEndpoint(host, func() (*tls.Config, error) {
		// Certificates are never a reason to skip verifying the daemon.
		if os.Getenv("DOCKER_TLS_VERIFY") == "" && os.Getenv("DOCKER_TLS") == "" {
			return nil, nil
		}
		return certificates(cmp.Or(os.Getenv("DOCKER_CERT_PATH"), configDir()), false)
	})
}

func configDir() string {
	home, _ := os.UserHomeDir()
	return cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(cmp.Or(home, "/"), ".docker"))
}

func readJSON(path string, v any) error {
	text, err := os.ReadFile(path)
	if err != nil || len(text) == 0 {
		return err
	}
	return json.Unmarshal(text, v)
}

func contextName() (string, error) {
	if name := os.Getenv("DOCKER_CONTEXT"); name != "" {
		return name, nil
	}
	var config struct{ CurrentContext string }
	path := filepath.Join(configDir(), "config.json")
	if err := readJSON(path, &config); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return "", fault.Unavailablef("cannot read the current Docker context from %s: %v; repair that file, or set DOCKER_HOST", path, err)
	}
	return config.CurrentContext, nil
}

func fromContext(name string) (*Endpoint, error) {
	sum := sha256.Sum256([]byte(name))
	store, id := filepath.Join(configDir(), "contexts"), hex.EncodeToString(sum[:])
	var meta struct {
		Endpoints struct {
			Docker struct {
				Host          string
				SkipTLSVerify bool
			}
		}
	}
	if err := readJSON(filepath.Join(store, "meta", id, "meta.json"), &meta); err != nil {
		return nil, fault.Unavailablef("cannot read the Docker context %q: %v; choose one that `docker context ls` shows", name, err)
	}
	docker := meta.Endpoints.Docker
	return newEndpoint(docker.Host, func() (*tls.Config, error) {
		dir := filepath.Join(store, "tls", id, "docker")
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) && !docker.SkipTLSVerify {
			return nil, nil
		}
		return certificates(dir, docker.SkipTLSVerify)
	})
}

// defaultHost is Docker's usual socket or, if only that exists, a rootless daemon's or Podman's.
func defaultHost() string {
	if runtime.GOOS == "windows" {
		return "npipe:////./pipe/docker_engine"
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
	return "unix://" + sockets[0]
}

// certificates loads those of ca.pem, cert.pem and key.pem that dir has.
func certificates(dir string, skipVerify bool) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: skipVerify}
	authority, err := os.ReadFile(filepath.Join(dir, "ca.pem"))
	if err == nil {
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authority) {
			err = errors.New("ca.pem holds no certificate")
		}
	}
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		var own tls.Certificate
		if own, err = tls.LoadX509KeyPair(filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")); err == nil {
			config.Certificates = []tls.Certificate{own}
		}
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fault.Unavailablef("cannot load the Docker certificates in %s: %v; repair them, or correct DOCKER_CERT_PATH", dir, err)
	}
	return config, nil
}
