package docker

import (
	"context"
	"errors"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/httplimit"
	"github.com/sable/sable/internal/base/termsafe"
)

const (
	// pingTimeout keeps a daemon that hangs from holding up the choice of a back end.
	pingTimeout = 20 * time.Second
	// stepTimeout bounds the daemon's work on one step, other than a pull.
	stepTimeout = 2 * time.Minute
	// infoTTL is how long a description of the daemon is trusted. It is slow to get.
	infoTTL = time.Minute
	// maxAnswer bounds what is read for one request, other than a pull or an attachment.
	maxAnswer = 16 << 20
)

// daemon is a client, with what its daemon said of itself.
type daemon struct {
	api     *client.Client // its answers are bounded
	http    *http.Client   // the one beneath api
	streams *client.Client // for pulls and attachments, which may be of any length
	host    string         // spelled as DOCKER_HOST is
	podman  bool
	info    system.Info
	asked   time.Time // when info was received
	arch    string    // as Go names it
}

var architectures = map[string]string{"x86_64": "amd64", "amd64": "amd64", "aarch64": "arm64", "arm64": "arm64"}

// daemonCache keeps the daemon between sandboxes.
type daemonCache struct {
	mu   sync.Mutex
	last *daemon
}

// get returns the cached daemon. Whenever it has to connect again, it also removes what dead owners left.
func (c *daemonCache) get(ctx context.Context, host string) (*daemon, error) {
	c.mu.Lock()
	d := c.last
	c.mu.Unlock()
	if d != nil && time.Since(d.asked) < infoTTL {
		return d, nil
	}
	d, err := connect(ctx, host)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	described, err := d.api.Info(ctx, client.InfoOptions{})
	if err != nil {
		return nil, d.failure("describe itself", err)
	}
	d.info, d.asked, d.arch = described.Info, time.Now(), architectures[described.Info.Architecture]
	if d.info.OSType != "linux" || d.arch == "" {
		return nil, errdefs.Unavailablef("the Docker daemon at %s runs %s containers; use one that runs Linux on amd64 or arm64",
			d.host, termsafe.Line(d.info.OSType+"/"+d.info.Architecture, 80))
	}
	d.sweep(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.last = d
	return d, nil
}

// connect reaches the daemon that locate finds, and agrees on a version of the API.
func connect(ctx context.Context, host string) (*daemon, error) {
	endpoint, err := locate(host)
	if err != nil {
		return nil, err
	}
	options, err := endpoint.clientOptions()
	if err != nil {
		return nil, err
	}
	d := &daemon{host: endpoint.host}
	d.streams, err = client.New(append(options, client.WithHTTPResponseHook(func(r *http.Response) {
		if r.Request.URL.Path == "/_ping" {
			d.podman = r.Header.Get("Libpod-Api-Version") != ""
		}
	}))...)
	if err != nil {
		return nil, d.unreachable(err)
	}
	bounded, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	ping, err := d.streams.Ping(bounded, client.PingOptions{NegotiateAPIVersion: true})
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case client.IsErrConnectionFailed(err):
		// Moby's client keeps only the text of a failure to dial. Another dial gives the errno.
		conn, dialErr := d.streams.Dialer()(bounded)
		if dialErr != nil {
			return nil, d.unreachable(dialErr)
		}
		conn.Close()
		return nil, d.unreachable(err)
	case ping.APIVersion != "" && versions.LessThan(ping.APIVersion, client.MinAPIVersion):
		return nil, errdefs.Unavailablef("the Docker daemon at %s speaks API %s, and %s is the oldest that will do; upgrade to Docker 19.03 or later",
			d.host, termsafe.Line(ping.APIVersion, 20), client.MinAPIVersion)
	case err != nil:
		return nil, d.unreachable(err)
	case ping.APIVersion == "":
		return nil, errdefs.Unavailablef("what answers at %s is not a Docker daemon; correct DOCKER_HOST or the Docker context", d.host)
	}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return d.streams.Dialer()(ctx) } // with TLS, if the endpoint has it
	transport := &http.Transport{DialContext: dial, MaxIdleConnsPerHost: 8, IdleConnTimeout: 30 * time.Second}
	d.http = &http.Client{Transport: httplimit.Transport{Next: transport, Max: maxAnswer}, CheckRedirect: client.CheckRedirect}
	d.api, err = client.New(client.WithHost(d.streams.DaemonHost()), client.WithHTTPClient(d.http), client.WithAPIVersion(d.streams.ClientVersion()))
	return d, err
}

// unreachable adds the remedy to a failure to reach the daemon.
func (d *daemon) unreachable(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return errdefs.Unavailablef("this user may not use the Docker daemon at %s; join the docker group "+
			"(`sudo usermod -aG docker $USER`, then log in again), or use rootless Docker or Podman", d.host)
	case errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED):
		return errdefs.Unavailablef("no Docker daemon is listening at %s; start Docker (`sudo systemctl start docker`, "+
			"or Docker Desktop), or set DOCKER_HOST to a daemon that runs", d.host)
	case errors.Is(err, context.DeadlineExceeded):
		return errdefs.Unavailablef("the Docker daemon at %s does not answer; restart it, or check the way to it", d.host)
	}
	return errdefs.Unavailablef("cannot use the Docker daemon at %s: %s; check that `docker info` works with the same DOCKER_HOST, context and certificates",
		d.host, termsafe.Line(err.Error(), 400))
}

// failure gives an error of Moby's client a class and a remedy, and escapes the daemon's text in it.
func (d *daemon) failure(action string, err error) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return err
	case client.IsErrConnectionFailed(err):
		return d.unreachable(err)
	}
	return errdefs.Unavailablef("the Docker daemon at %s could not %s: %w; see its log, and check that `docker run` works", d.host, action, termsafe.Error(err, 600))
}

// now is the time by the daemon's clock.
func (d *daemon) now() time.Time {
	then, _ := time.Parse(time.RFC3339Nano, d.info.SystemTime) // by the zero time, no container is old enough to sweep
	return then.Add(time.Since(d.asked))
}

// hasSecurity reports whether the daemon lists a security option, such as rootless.
func (d *daemon) hasSecurity(option string) bool {
	return slices.ContainsFunc(d.info.SecurityOptions, func(listed string) bool {
		name, _, _ := strings.Cut(listed, ",")
		return name == "name="+option
	})
}
