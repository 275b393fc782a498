package engine

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io/fs"
	"net"
	"net/url"
	"strings"
	"syscall"

	"github.com/docker/cli/cli/connhelper"

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/inert"
)

// Endpoint is the way to a daemon.
type Endpoint struct {
	// Host is spelled as DOCKER_HOST is.
	Host string
	// Socket is true for a Unix socket, whose daemon may share this machine's files.
	Socket bool

	authority string
	dial      func(context.Context) (net.Conn, error)
}

// newEndpoint reads an address. secure is called only for one that can have TLS.
func newEndpoint(host string, secure func() (*tls.Config, error)) (*Endpoint, error) {
	e := &Endpoint{Host: host, authority: "docker"}
	scheme, address, ok := strings.Cut(host, "://")
	if !ok {
		scheme, address = "tcp", host
	}
	malformed := fault.Unavailablef("%q is not a Docker daemon's address; write unix:///PATH, tcp://HOST:PORT, ssh://USER@HOST or npipe:////./pipe/NAME", host)
	switch {
	case address == "":
		return nil, malformed
	case scheme == "unix":
		e.Socket = true
		e.dial = func(ctx context.Context) (net.Conn, error) { return new(net.Dialer).DialContext(ctx, "unix", address) }
	case scheme == "npipe":
		e.dial = func(ctx context.Context) (net.Conn, error) { return dialPipe(ctx, address) }
	case scheme == "ssh":
		helper, err := connhelper.GetConnectionHelper(host)
		if err != nil {
			return nil, fault.Unavailablef("the Docker daemon's address cannot be used: %v; write ssh://USER@HOST[:PORT]", errors.Unwrap(err))
		}
		e.dial = func(ctx context.Context) (net.Conn, error) { return helper.Dialer(ctx, "tcp", e.authority) }
	case scheme == "tcp":
		parsed, err := url.Parse("tcp://" + address)
		if err != nil || parsed.User != nil || strings.Trim(parsed.Path, "/") != "" {
			return nil, malformed
		}
		config, err := secure()
		if err != nil {
			return nil, err
		}
		dial, port := new(net.Dialer).DialContext, "2375"
		if config != nil {
			dial, port = (&tls.Dialer{Config: config}).DialContext, "2376"
		}
		e.authority = net.JoinHostPort(cmp.Or(parsed.Hostname(), "localhost"), cmp.Or(parsed.Port(), port))
		e.dial = func(ctx context.Context) (net.Conn, error) { return dial(ctx, "tcp", e.authority) }
	default:
		return nil, malformed
	}
	return e, nil
}

// explain adds the remedy to a failure to reach the daemon.
func (e *Endpoint) explain(err error) error {
	const startIt = "start Docker (`sudo systemctl start docker`, or Docker Desktop), or set DOCKER_HOST to a daemon that runs"
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fault.Unavailablef("this user may not use the Docker daemon at %s; join the docker group "+
			"(`sudo usermod -aG docker $USER`, then log in again), or use rootless Docker or Podman", e.Host)
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED):
		return fault.Unavailablef("no Docker daemon is listening at %s; %s", e.Host, startIt)
	case errors.Is(err, context.DeadlineExceeded):
		return fault.Unavailablef("the Docker daemon at %s does not answer; restart it, or check the way to it", e.Host)
	}
	return fault.Unavailablef("cannot use the Docker daemon at %s: %s; check that `docker info` works with the same DOCKER_HOST, context and certificates",
		e.Host, inert.Line(err.Error(), 400))
}
