package image

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable/internal/base/errdefs"
)

// Import stores a docker save archive or a root tarball under ref, in place of
// any image of that name. It tells the two apart, and the compression, by
// content. From an archive of several images it takes the one tagged ref.
func (s *Store) Import(ctx context.Context, r io.Reader, ref string) (Image, error) {
	n, err := ParseName(ref)
	if err != nil {
		return Image{}, err
	}
	if _, ok := n.Ref.(name.Digest); ok {
		return Image{}, errdefs.Invalidf("only a registry can vouch for the digest in %s; import under NAME[:TAG]", n.Short)
	}
	img, err := s.store(ctx, n, func() (record, error) { return s.importLayers(ctx, r, n) })
	if err != nil {
		return Image{}, n.Failure("import", err)
	}
	return img, nil
}

// importLayers unpacks the input as if it were one layer. Either it is, or its
// files are the parts of a saved image.
func (s *Store) importLayers(ctx context.Context, r io.Reader, ref Name) (record, error) {
	dir := s.path("tmp", rand.Text())
	defer os.RemoveAll(dir)
	id, err := unpack(ctx, r, dir, &budget{limits: s.limits}, true)
	if err != nil {
		return record{}, err
	}
	archive := newTree(s.limits)
	if err := archive.applyStored(ctx, dir); err != nil {
		return record{}, err
	}

	var saved []savedImage
	data, err := ReadMetadata(archive.open("manifest.json"))
	switch {
	case err == nil && json.Unmarshal(data, &saved) == nil && len(saved) > 0 && saved[0].Config != "":
		return s.importSaved(ctx, archive, saved, ref)
	case archive.find("oci-layout", kindFile) != nil:
		return record{}, errdefs.Invalidf("it is an OCI layout with no usable manifest.json; save it in the docker-archive format")
	case !slices.ContainsFunc([]string{"bin", "usr", "lib", "etc", "nix"}, func(dir string) bool { return archive.find(dir, kindDir) != nil }):
		return record{}, errdefs.Invalidf("it is neither a `docker save` archive nor a root with bin, usr, lib or etc at its top; pack a root with `tar -C ROOT -c .`")
	}
	rec := record{Image: Image{Digest: "sha256:" + id, Platform: hostPlatform}, Layers: []string{id}}
	return rec, s.ensure(ctx, "layers", id, func(work string) error { return os.Rename(dir, work) })
}

// savedImage is an item of the manifest.json that docker save writes.
type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func (s *Store) importSaved(ctx context.Context, archive *tree, saved []savedImage, ref Name) (record, error) {
	i := slices.IndexFunc(saved, func(img savedImage) bool {
		return len(saved) == 1 || slices.ContainsFunc(img.RepoTags, ref.is)
	})
	if i < 0 {
		var tags []string
		for _, img := range saved {
			tags = append(tags, img.RepoTags...)
		}
		return record{}, errdefs.Invalidf("the archive holds %d images; import it under one of their names: %s", len(saved), strings.Join(tags, ", "))
	}
	img := saved[i]

	config, err := ReadMetadata(archive.open(img.Config))
	if err != nil {
		return record{}, err
	}
	digest := "sha256:" + hashOf(string(config))
	// The configuration's file is named for its digest.
	claim := strings.TrimPrefix(strings.TrimSuffix(path.Base(img.Config), ".json"), "sha256:")
	if want, err := v1.NewHash("sha256:" + claim); err == nil && want.String() != digest {
		return record{}, errdefs.Invalidf("its configuration has the digest %s, not %s; save the image again", digest, want)
	}
	src := Source{Digest: digest, Config: config}
	for _, file := range img.Layers {
		// Looked up here, because a tree is not safe for concurrent use.
		content, err := archive.content(file)
		if err != nil {
			return record{}, err
		}
		src.Layers = append(src.Layers, Blob{Open: func(context.Context) (io.ReadCloser, error) { return os.Open(content) }})
	}
	return s.fetch(ctx, src, nil)
}

// content returns where a file of the archive was unpacked.
func (t *tree) content(name string) (string, error) {
	n := t.find(name, kindFile)
	if n == nil {
		return "", errdefs.Invalidf("the archive lacks %q; save the image again", name)
	}
	return n.target, nil
}

func (t *tree) open(name string) (io.ReadCloser, error) {
	content, err := t.content(name)
	if err != nil {
		return nil, err
	}
	return os.Open(content)
}
