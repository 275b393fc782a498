// Package registry pulls images into a store. It stands apart so that a back
// end can use the store without compiling a registry client.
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

	"github.com/sable/sable/internal/fault"
	"github.com/sable/sable/internal/image"
)

// Pull stores what ref now means in its registry, for this machine's
// architecture. It signs in as Docker would. See image.Store.Add for the rest.
func Pull(ctx context.Context, store *image.Store, ref string, report func(image.Progress)) (image.Image, error) {
	n, err := image.ParseName(ref)
	if err != nil {
		return image.Image{}, err
	}
	var img image.Image
	src, err := locate(ctx, n.Ref)
	if err == nil {
		img, err = store.Add(ctx, ref, src, report)
	}
	if err != nil {
		return img, n.Failure("pull", cmp.Or(ctx.Err(), err))
	}
	return img, nil
}

// repository reads blobs from one repository of a registry.
type repository struct {
	name   name.Repository
	client *remote.Puller
}

// locate reads an image's manifest and configuration.
func locate(ctx context.Context, ref name.Reference) (src image.Source, err error) {
	platform := v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
	repo := repository{name: ref.Context()}
	repo.client, err = remote.NewPuller(
		remote.WithAuthFromKeychain(authn.DefaultKeychain),
		remote.WithPlatform(platform),
		remote.WithUserAgent("sable"),
		remote.WithTransport(guardedTransport{next: remote.DefaultTransport, patience: stallTimeout}),
	)
	if err != nil {
		return src, err
	}
	top, err := repo.client.Get(ctx, ref)
	if err != nil {
		return src, repo.explain(err)
	}
	if top.MediaType.IsIndex() {
		if err := checkIndex(top.Manifest, platform); err != nil {
			return src, err
		}
	}
	img, err := top.Image()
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
		return fault.Invalidf("its index is damaged (%w); rebuild the image", err)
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
	return fault.Invalidf("it is built for %s, not %s; use another image", cmp.Or(strings.Join(offered, ", "), "no platform"), want)
}

// open streams a blob, whose last read fails unless the digest is right. It
// asks only the registry, never a URL that the manifest names.
func (r repository) open(ctx context.Context, blob v1.Descriptor) (io.ReadCloser, error) {
	layer, err := r.client.Layer(ctx, r.name.Digest(blob.Digest.String()))
	if err != nil {
		return nil, r.explain(err)
	}
	body, err := layer.Compressed()
	if err != nil {
		return nil, r.explain(err)
	}
	return &download{ReadCloser: body, left: blob.Size}, nil
}

type download struct {
	io.ReadCloser
	left int64
}

func (d *download) Read(buf []byte) (int, error) {
	n, err := d.ReadCloser.Read(buf)
	if d.left -= int64(n); d.left < 0 {
		return 0, fault.Invalidf("a blob is larger than its manifest says; the image is damaged at its source")
	}
	if err != nil && !errors.Is(err, io.EOF) {
		err = fault.Unavailablef("a download broke off or is damaged (%w); try again", err)
	}
	return n, err
}

// explain adds the remedy to an error from the registry client.
func (r repository) explain(err error) error {
	host := r.name.RegistryStr()
	if answer, ok := errors.AsType[*transport.Error](err); ok {
		switch answer.StatusCode {
		case http.StatusUnauthorized, http.StatusForbidden:
			return fault.Invalidf("%s denied access; check the name, or sign in with `docker login %[1]s`", host)
		case http.StatusNotFound:
			return fault.Invalidf("%s does not have it; check the name and the tag", host)
		case http.StatusTooManyRequests:
			return fault.Unavailablef("%s is limiting pulls; wait, or sign in with `docker login %[1]s`", host)
		}
	}
	return fault.Unavailablef("check the way to %s and your Docker credentials, or use `sable image import`: %w", host, err)
}
