package image

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sable/sable/internal/base/errdefs"
)

// Parts are a stored image's configuration and layers, byte for byte as they came.
type Parts struct {
	Config []byte
	Layers []Layer
	// Scratch is a folder for the reader's temporary files, which the store clears afterwards.
	Scratch string
}

// Read calls use with the parts of an image, which stay until it returns whatever becomes of the name.
func (s *Store) Read(ctx context.Context, n Name, use func(Parts) error) error {
	if _, err := s.lookUp(n.Short); err != nil {
		return err
	}
	return s.withoutCollector(ctx, func() error {
		rec, err := s.lookUp(n.Short)
		if err != nil {
			return err
		} else if rec.Format == 1 {
			return errFormat1
		}
		parts := Parts{Scratch: s.path("tmp"), Layers: make([]Layer, len(rec.Layers))}
		if parts.Config, err = s.configOf(rec); err != nil {
			return err
		} else if hasOneID(parts.Config) {
			return errOneID
		}
		for i, id := range rec.Layers {
			if parts.Layers[i], err = s.layer(id); err != nil {
				return err
			}
		}
		return use(parts)
	})
}

var errFormat1 = errdefs.Invalidf("an earlier Sable stored it without its owners, modes and configuration; pull or import it again")

// Manifest returns the OCI manifest of the image, if its layers are kept as those blobs.
func (p Parts) Manifest(layers []v1.Descriptor) ([]byte, error) {
	return json.Marshal(v1.Manifest{
		SchemaVersion: 2, MediaType: types.OCIManifestSchema1, Config: Describe(types.OCIConfigJSON, p.Config), Layers: append([]v1.Descriptor{}, layers...),
	})
}

// Describe returns the descriptor of a blob.
func Describe(kind types.MediaType, blob []byte) v1.Descriptor {
	return v1.Descriptor{MediaType: kind, Size: int64(len(blob)), Digest: v1.Hash{Algorithm: "sha256", Hex: hashOf(string(blob))}}
}

// Export writes an image as one archive that is both an OCI layout and what docker save writes.
func (s *Store) Export(ctx context.Context, ref string, w io.Writer) error {
	n, err := ParseName(ref)
	if err != nil {
		return err
	}
	if err := s.Read(ctx, n, func(p Parts) error { return p.export(ctx, n, w) }); err != nil {
		return n.Failure("export", err)
	}
	return nil
}

// export writes the documents last, so that an archive that was cut short is no image to any reader.
func (p Parts) export(ctx context.Context, n Name, w io.Writer) error {
	buffered := bufio.NewWriterSize(w, 128<<10)
	archive := tar.NewWriter(buffered)
	begin := func(name string, size int64) error {
		return archive.WriteHeader(&tar.Header{Name: name, Size: size, Mode: 0o644, ModTime: time.Unix(0, 0)})
	}
	for _, dir := range []string{"blobs/", "blobs/sha256/"} {
		if err := archive.WriteHeader(&tar.Header{Name: dir, Typeflag: tar.TypeDir, Mode: 0o755, ModTime: time.Unix(0, 0)}); err != nil {
			return err
		}
	}
	var blobs []v1.Descriptor
	written := map[string]bool{}
	for _, l := range p.Layers {
		digest, err := v1.NewHash(l.Digest)
		if err == nil && !written[l.Digest] {
			if err = begin(blobPath(digest), l.Size); err == nil {
				err = l.WriteTar(ctx, archive)
			}
		}
		if err != nil {
			return err
		}
		written[l.Digest], blobs = true, append(blobs, v1.Descriptor{MediaType: types.OCIUncompressedLayer, Size: l.Size, Digest: digest})
	}
	documents, err := p.documents(n, blobs)
	if err != nil {
		return err
	}
	for _, d := range documents {
		if err := begin(d.path, int64(len(d.content))); err != nil {
			return err
		}
		if _, err := archive.Write(d.content); err != nil {
			return err
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

type document struct {
	path    string
	content []byte
}

// documents returns all of an archive but its layers.
func (p Parts) documents(n Name, layers []v1.Descriptor) ([]document, error) {
	manifest, manifestErr := p.Manifest(layers)
	top := Describe(types.OCIManifestSchema1, manifest)
	saved := savedImage{Config: blobPath(Describe(types.OCIConfigJSON, p.Config).Digest), Layers: []string{}}
	for _, l := range layers {
		saved.Layers = append(saved.Layers, blobPath(l.Digest))
	}
	// A name with a digest stands for the registry's manifest, which this is not.
	if tag, ok := n.Ref.(name.Tag); ok {
		saved.RepoTags, top.Annotations = []string{n.Short}, map[string]string{fullNameKey: n.Full(), refNameKey: tag.TagStr()}
	}
	index, indexErr := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{top}})
	list, listErr := json.Marshal([]savedImage{saved})
	return []document{
		{saved.Config, p.Config}, {blobPath(top.Digest), manifest},
		{layoutMarker, []byte(`{"imageLayoutVersion":"1.0.0"}`)}, {"index.json", index}, {"manifest.json", list},
	}, errors.Join(manifestErr, indexErr, listErr)
}
