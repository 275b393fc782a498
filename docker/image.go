package docker

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/sable/sable/internal/engine"
	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/image"
)

// findImage looks an image up, and has the daemon pull it if it is missing.
func (d *daemon) findImage(ctx context.Context, ref string, progress io.Writer) (engine.Image, error) {
	name, err := image.ParseName(ref)
	if err != nil {
		return engine.Image{}, err
	}
	look := func() (engine.Image, error) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return d.Image(ctx, ref)
	}
	found, err := look()
	if engine.Status(err) == http.StatusNotFound {
		if err := d.pull(ctx, name, progress); err != nil {
			return found, cmp.Or(ctx.Err(), name.Failure("pull", err))
		}
		found, err = look()
	}
	if engine.Status(err) == http.StatusBadRequest {
		return found, fault.Invalidf("Docker refuses the image name %q: %v; correct it", ref, err)
	}
	return found, d.failure("look up the image", err)
}

func (d *daemon) pull(ctx context.Context, name image.Name, progress io.Writer) error {
	repository := name.Ref.Context()
	keys, err := authn.Resolve(ctx, authn.DefaultKeychain, repository)
	var login *authn.AuthConfig
	if err == nil {
		login, err = authn.Authorization(ctx, keys)
	}
	if err != nil {
		return fmt.Errorf("check your Docker credentials for %s: %w", repository.RegistryStr(), err)
	}
	fmt.Fprintf(progress, "sable: pulling %s\n", name.Short)
	last := time.Now()
	err = d.Pull(ctx, strings.TrimPrefix(repository.Name(), dockerHubPrefix(repository.RegistryStr())), name.Ref.Identifier(), engine.Login{
		Username: login.Username, Password: login.Password, IdentityToken: login.IdentityToken, RegistryToken: login.RegistryToken,
		Server: repository.RegistryStr(),
	}, func(done, total int64) {
		if total > 0 && time.Since(last) > 2*time.Second {
			last = time.Now()
			fmt.Fprintf(progress, "sable: pulling %s: %s of %s\n", name.Short, units.BytesSize(float64(done)), units.BytesSize(float64(total)))
		}
	})
	if err != nil {
		return fmt.Errorf("%w; check the name and the daemon's way to %s, or sign in with `docker login`", err, repository.RegistryStr())
	}
	return nil
}

// dockerHubPrefix is what daemons leave out of index.docker.io.
func dockerHubPrefix(registry string) string {
	if registry == "index.docker.io" {
		return "index."
	}
	return ""
}
