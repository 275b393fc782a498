package docker

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/containerd/errdefs/pkg/errhttp"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/api/types/jsonstream"
	"github.com/moby/moby/api/types/registry"
	"github.com/moby/moby/client"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/image"
)

// pullTries is how many pulls in a row may fail without getting further.
const pullTries = 4

// Tests shorten these.
var (
	firstPullPause = 500 * time.Millisecond
	// stallTimeout is how long a download may stand still. A daemon would wait for ever.
	stallTimeout = 2 * time.Minute
)

// pull has the daemon fetch an image, with this machine's Docker credentials.
func (d *daemon) pull(ctx context.Context, name image.Name, progress io.Writer) error {
	server := name.Ref.Context().RegistryStr()
	auth, err := registryAuth(ctx, name)
	if err != nil {
		return fmt.Errorf("check your Docker credentials for %s: %w", server, err)
	}
	fmt.Fprintf(progress, "sable: pulling %s\n", name.Short)
	last := time.Now()
	err = d.pullWithRetries(ctx, name.Full(), auth, func(done, total int64) {
		if total > 0 && time.Since(last) > 2*time.Second {
			last = time.Now()
			fmt.Fprintf(progress, "sable: pulling %s: %s of %s\n", name.Short, bytesize.Format(done), bytesize.Format(total))
		}
	})
	if err != nil {
		return fmt.Errorf("%w; check the name and the daemon's way to %s, or sign in with `docker login`", err, server)
	}
	return nil
}

func registryAuth(ctx context.Context, name image.Name) (string, error) {
	keys, err := authn.Resolve(ctx, authn.DefaultKeychain, name.Ref.Context())
	if err != nil {
		return "", err
	}
	login, err := authn.Authorization(ctx, keys)
	if err != nil {
		return "", err
	}
	return authconfig.Encode(registry.AuthConfig{
		Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
		ServerAddress: name.Ref.Context().RegistryStr(),
	})
}

// pullWithRetries asks again for a pull that breaks off or stalls, and the daemon reuses what
// it has kept of the last one. report gets the bytes that have arrived, and those known of.
func (d *daemon) pullWithRetries(ctx context.Context, ref, auth string, report func(done, total int64)) error {
	layers, furthest, tries := pullProgress{}, int64(0), 0
	err := retry.Policy{First: firstPullPause, Longest: time.Minute, Jitter: 0.25}.Do(ctx, func() error {
		err := d.pullOnce(ctx, ref, auth, layers, report)
		done := layers.sum().done
		tries++
		switch {
		case err == nil || errhttp.ToHTTP(err)/100 == 4:
			return retry.Stop(err)
		case done > furthest:
			furthest, tries = done, 1
			return retry.After(firstPullPause, err)
		case tries == pullTries:
			return retry.Stop(err)
		}
		return err
	})
	return termsafe.Error(err, 400)
}

func (d *daemon) pullOnce(ctx context.Context, ref, auth string, layers pullProgress, report func(done, total int64)) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("the daemon's download stood still for %s", stallTimeout)) })
	defer stall.Stop()
	response, err := d.streams.ImagePull(ctx, ref, client.ImagePullOptions{RegistryAuth: auth})
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	for message, err := range response.JSONMessages(ctx) {
		switch {
		case err != nil:
			return cmp.Or(context.Cause(ctx), err)
		case message.Error != nil:
			return message.Error
		}
		if !layers.update(&message) { // the containerd image store repeats its lines, stalled or not
			continue
		}
		all := layers.sum()
		if all.downloading {
			stall.Reset(stallTimeout)
		} else {
			stall.Stop() // unpacking, or waiting behind another pull, can be long and silent
		}
		report(all.done, all.total)
	}
	return nil
}

// pullProgress is the last that was said of each layer.
type pullProgress map[string]layerProgress

type layerProgress struct {
	downloading bool
	done, total int64
}

// update reports whether a message is news about a layer. The API gives a layer's state only as these words.
func (p pullProgress) update(message *jsonstream.Message) bool {
	before, known := p[message.ID]
	now := before
	switch message.Status {
	case "Pulling fs layer":
		now.downloading = true
	case "Downloading":
		progress := cmp.Or(message.Progress, &jsonstream.Progress{})
		now = layerProgress{true, progress.Current, progress.Total}
	case "Waiting":
		now.downloading = false
	case "Download complete", "Already exists", "Extracting", "Pull complete":
		now.downloading, now.done = false, now.total
	default:
		return false
	}
	p[message.ID] = now
	return !known || now != before
}

// sum adds up the layers. It is downloading if any of them is.
func (p pullProgress) sum() (all layerProgress) {
	for _, layer := range p {
		all = layerProgress{all.downloading || layer.downloading, all.done + layer.done, all.total + layer.total}
	}
	return all
}
