package registry

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"os"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/klauspost/compress/gzip"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/image"
)

// Push sends the stored image from to the registry and tag that to names, and returns
// the digest of its manifest there. It signs in as Docker would. It calls report,
// which may be nil, after each layer, with the layers' bytes before compression.
func Push(ctx context.Context, store *image.Store, from string, to image.Name, report func(image.Progress)) (digest string, err error) {
	stored, err := image.ParseName(from)
	if err != nil {
		return "", err
	}
	tag, ok := to.Ref.(name.Tag)
	if !ok {
		return "", errdefs.Invalidf("a push gives the image a new digest, so it cannot go to %s; name a place as [REGISTRY/]NAME[:TAG]", to.Short)
	}
	if report == nil {
		report = func(image.Progress) {}
	}
	err = store.Read(ctx, stored, func(parts image.Parts) (err error) {
		digest, err = push(ctx, parts, tag, report)
		return err
	})
	if err != nil {
		return "", stored.Failure("push", cmp.Or(ctx.Err(), err))
	}
	return digest, nil
}

func push(ctx context.Context, parts image.Parts, tag name.Tag, report func(image.Progress)) (string, error) {
	repo, err := signIn(ctx, tag.Context(), transport.PushScope, nil)
	if err != nil {
		return "", err
	}
	progress := image.Progress{TotalLayers: len(parts.Layers)}
	for _, layer := range parts.Layers {
		progress.TotalBytes += layer.Size
	}
	report(progress)
	var blobs []v1.Descriptor
	for _, layer := range parts.Layers {
		blob, err := repo.sendLayer(ctx, layer, parts.Scratch)
		if err != nil {
			return "", err
		}
		blobs, progress.Layers, progress.Bytes = append(blobs, blob), progress.Layers+1, progress.Bytes+layer.Size
		report(progress)
	}
	if err := repo.sendBlob(ctx, upload{image.Describe(types.OCIConfigJSON, parts.Config), bytes.NewReader(parts.Config)}); err != nil {
		return "", err
	}
	// The tag moves last, when all that it needs is there.
	manifest, err := parts.Manifest(blobs)
	if err != nil {
		return "", err
	}
	top := &remote.Descriptor{Descriptor: image.Describe(types.OCIManifestSchema1, manifest), Manifest: manifest}
	return top.Digest.String(), repo.send(ctx, func(options ...remote.Option) error { return remote.Put(tag, top, options...) })
}

// sendLayer compresses a layer into a file first, since its digest tells whether the registry has it already.
func (r *repository) sendLayer(ctx context.Context, layer image.Layer, scratch string) (v1.Descriptor, error) {
	file, err := os.CreateTemp(scratch, "push-")
	if err != nil {
		return v1.Descriptor{}, err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	sum, buffered := sha256.New(), bufio.NewWriterSize(file, 128<<10)
	packed := gzip.NewWriter(io.MultiWriter(buffered, sum))
	if err := layer.WriteTar(ctx, packed); err != nil {
		return v1.Descriptor{}, err
	}
	if err := errors.Join(packed.Close(), buffered.Flush()); err != nil {
		return v1.Descriptor{}, err
	}
	blob := v1.Descriptor{MediaType: types.OCILayer, Digest: v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum.Sum(nil))}}
	if blob.Size, err = file.Seek(0, io.SeekCurrent); err != nil {
		return blob, err
	}
	return blob, r.sendBlob(ctx, upload{blob, file})
}

func (r *repository) sendBlob(ctx context.Context, u upload) error {
	blob, err := partial.CompressedToLayer(u)
	if err != nil {
		return err
	}
	return r.send(ctx, func(options ...remote.Option) error { return remote.WriteLayer(r.name, blob, options...) })
}

// send runs a call of the registry client, with the retries that a pull has in place of the client's own.
func (r *repository) send(ctx context.Context, call func(...remote.Option) error) error {
	_, err := withRetries(ctx, func() (struct{}, error) {
		return struct{}{}, call(remote.WithContext(ctx), remote.WithTransport(r.client.Transport), remote.WithRetryBackoff(remote.Backoff{Steps: 1}))
	})
	if err != nil {
		return r.explain(err)
	}
	return nil
}

// explainPush adds the remedy to an error from the registry client.
func explainPush(host string, err error) error {
	if answer, ok := errors.AsType[*transport.Error](err); ok && !isTransient(err) {
		if answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden {
			return errdefs.Invalidf("%s denied the push; check the name, or sign in with `docker login %[1]s`", host)
		}
		return errdefs.Invalidf("%s refused the push; check that the repository exists and takes this tag: %w", host, err)
	}
	return errdefs.Unavailablef("check the way to %s and your Docker credentials, or use `sable image export`: %w", host, err)
}

// upload is a blob as the registry client takes it.
type upload struct {
	blob    v1.Descriptor
	content io.ReaderAt
}

func (u upload) Digest() (v1.Hash, error)            { return u.blob.Digest, nil }
func (u upload) Size() (int64, error)                { return u.blob.Size, nil }
func (u upload) MediaType() (types.MediaType, error) { return u.blob.MediaType, nil }

func (u upload) Compressed() (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(u.content, 0, u.blob.Size)), nil
}
