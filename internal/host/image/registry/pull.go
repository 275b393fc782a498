// Package registry pulls images into a store, and pushes them from it. It stands
// apart so that a back end can use the store without compiling a registry client.
package registry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"runtime"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image"
)

// Pull stores what ref now means in its registry, for this machine's
// architecture. It signs in as Docker would. See image.Store.Add for the rest.
func Pull(ctx context.Context, store *image.Store, ref string, report func(image.Progress)) (image.Image, error) {
	n, err := image.ParseName(ref)
	if err != nil {
		return image.Image{}, err
	}
	var img image.Image
	src, err := locate(ctx, n.Ref, nil)
	if err == nil {
		img, err = store.Add(ctx, ref, src, report)
	}
	if err != nil {
		return img, n.Failure("pull", cmp.Or(ctx.Err(), err))
	}
	return img, nil
}

// PullAs is Pull for someone who is not this user. It stores the image under another name, and signs in with
// that username and password, or for "" with none. Of the stored layers it takes only those that are theirs.
func PullAs(ctx context.Context, store *image.Store, ref, as, username, password string, isTheirs func(layer string) bool) error {
	n, err := image.ParseName(ref)
	if err != nil {
		return err
	}
	keys := authn.Anonymous
	if username != "" {
		keys = &authn.Basic{Username: username, Password: password}
	}
	src, err := locate(ctx, n.Ref, keys)
	if err == nil {
		src.MayReuse = isTheirs
		_, err = store.Add(ctx, as, src, nil)
	}
	if err == nil {
		return nil
	}
	err = n.Failure("pull", cmp.Or(ctx.Err(), err))
	if password != "" && strings.Contains(err.Error(), password) { // a registry's answer may repeat it
		return errdefs.Classf(err, "%s", strings.ReplaceAll(err.Error(), password, "PASSWORD"))
	}
	return err
}

// repository is one repository of a registry.
type repository struct {
	name    name.Repository
	scope   string       // transport.PullScope or transport.PushScope
	foreign bool         // its keys are not this user's
	client  *http.Client // it signs in again when its token has expired
}

// signIn reaches a repository with keys, or for nil with Docker's credentials for it.
func signIn(ctx context.Context, name name.Repository, scope string, keys authn.Authenticator) (_ *repository, err error) {
	repo := &repository{name: name, scope: scope, foreign: keys != nil}
	if keys == nil {
		if keys, err = authn.Resolve(ctx, authn.DefaultKeychain, name); err != nil {
			return nil, repo.explain(err)
		}
	}
	guarded := transport.NewUserAgent(guardedTransport{next: remote.DefaultTransport, answerTime: answerTime, stallTime: stallTime}, "sable")
	signed, err := withRetries(ctx, func() (http.RoundTripper, error) {
		return transport.NewWithContext(ctx, name.Registry, keys, guarded, []string{name.Scope(scope)})
	})
	if err != nil {
		return nil, repo.explain(err)
	}
	repo.client = &http.Client{Transport: signed, CheckRedirect: checkRedirect}
	return repo, nil
}

// locate reads an image's manifest and configuration.
func locate(ctx context.Context, ref name.Reference, keys authn.Authenticator) (src image.Source, err error) {
	platform := v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
	repo, err := signIn(ctx, ref.Context(), transport.PullScope, keys)
	if err != nil {
		return src, err
	}
	top, err := withRetries(ctx, func() (*remote.Descriptor, error) {
		return remote.Get(ref, remote.WithContext(ctx), remote.WithPlatform(platform), remote.WithTransport(repo.client.Transport))
	})
	if err != nil {
		return src, repo.explain(err)
	}
	if top.MediaType.IsIndex() {
		if err := checkIndex(top.Manifest, platform); err != nil {
			return src, err
		}
	}
	img, err := withRetries(ctx, top.Image)
	if err != nil {
		return src, repo.explain(err)
	}
	manifest, err := img.Manifest()
	if err != nil {
		return src, repo.explain(err)
	}
	src.Digest = top.Digest.String()
	for _, layer := range manifest.Layers {
		src.Layers = append(src.Layers, image.Blob{
			Size: layer.Size,
			Open: func(ctx context.Context) (io.ReadCloser, error) { return repo.open(ctx, layer) },
		})
	}
	src.Config, err = image.ReadMetadata(repo.open(ctx, manifest.Config))
	return src, err
}

// checkIndex names the platforms on offer if the wanted one is not among them.
func checkIndex(data []byte, want v1.Platform) error {
	index, err := v1.ParseIndexManifest(bytes.NewReader(data))
	if err != nil {
		return errdefs.Invalidf("its index is damaged (%w); rebuild the image", err)
	}
	var offered []string
	for _, child := range index.Manifests {
		if child.Platform == nil || child.Platform.Satisfies(want) {
			return nil
		}
		if child.Platform.OS != "unknown" { // an attestation
			offered = append(offered, child.Platform.String())
		}
	}
	return errdefs.Invalidf("it is built for %s, not %s; use another image", cmp.Or(strings.Join(offered, ", "), "no platform"), want)
}

// explain adds the remedy to an error from the registry client.
func (r *repository) explain(err error) error {
	host := r.name.RegistryStr()
	if r.scope == transport.PushScope {
		return explainPush(host, err)
	}
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		switch answer.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			if r.foreign {
				return errdefs.Invalidf("%s denied access; check the name, and the credentials that the build was given", host)
			}
			return errdefs.Invalidf("%s denied access; check the name, or sign in with `docker login %[1]s`", host)
		case http.StatusNotFound:
			return errdefs.Invalidf("%s does not have it; check the name and the tag", host)
		case http.StatusTooManyRequests:
			return errdefs.Unavailablef("%s is limiting pulls; wait, or sign in with `docker login %[1]s`", host)
		}
	}
	return errdefs.Unavailablef("check the way to %s and your Docker credentials, or use `sable image import`: %w", host, err)
}
