package image

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable/internal/base/errdefs"
)

// Import stores a docker save archive, an OCI layout's archive or a root tarball under
// ref, in place of any image of that name. It tells them apart, and the compression,
// by content. From an archive of several images it takes the one tagged ref.
func (s *Store) Import(ctx context.Context, r io.Reader, ref string) (Image, error) {
	return s.importAs(ctx, ref, func(n Name) (draft, error) { return s.importLayers(ctx, r, n) })
}

// ImportFolder is Import for an OCI layout that is not packed.
func (s *Store) ImportFolder(ctx context.Context, dir, ref string) (Image, error) {
	// Links are followed, as build tools leave them. Each blob is checked against a digest.
	content := func(name string) (string, error) {
		path := filepath.Join(dir, name)
		if info, err := os.Stat(path); errors.Is(err, fs.ErrPermission) {
			return "", err
		} else if err != nil || !info.Mode().IsRegular() {
			return "", errdefs.Invalidf("the folder lacks the file %q; save the image again", name)
		}
		return path, nil
	}
	if _, err := content(layoutMarker); errors.Is(err, errdefs.ErrInvalid) {
		return Image{}, errdefs.Invalidf("%s is a folder, and no OCI layout; pack it, as in `tar -C %[1]s -c . | sable image import - %s`", dir, ref)
	}
	return s.importAs(ctx, ref, func(n Name) (draft, error) { return s.importLayout(ctx, content, n) })
}

func (s *Store) importLayout(ctx context.Context, content func(name string) (string, error), ref Name) (draft, error) {
	src, err := (&layout{content: content}).source(ref)
	if err != nil {
		return draft{}, err
	}
	return s.fetch(ctx, src, nil)
}

func (s *Store) importAs(ctx context.Context, ref string, gather func(Name) (draft, error)) (Image, error) {
	n, err := ParseName(ref)
	if err != nil {
		return Image{}, err
	}
	if _, ok := n.Ref.(name.Digest); ok {
		return Image{}, errdefs.Invalidf("only a registry can vouch for the digest in %s; import under NAME[:TAG]", n.Short)
	}
	img, err := s.store(ctx, n, func() (draft, error) { return gather(n) })
	if err != nil {
		return Image{}, n.Failure("import", err)
	}
	return img, nil
}

// importLayers unpacks the input as if it were one layer. Either it is, or its
// files are the parts of a saved image.
func (s *Store) importLayers(ctx context.Context, r io.Reader, ref Name) (draft, error) {
	dir := s.path("tmp", rand.Text())
	defer os.RemoveAll(dir)
	id, err := unpack(ctx, r, dir, &budget{limits: s.limits}, true)
	if err != nil {
		return draft{}, err
	}
	archive := newTree(s.limits)
	if err := archive.applyStored(ctx, dir); err != nil {
		return draft{}, err
	}

	var saved []savedImage
	data, err := ReadMetadata(archive.open("manifest.json"))
	switch {
	case err == nil && json.Unmarshal(data, &saved) == nil && len(saved) > 0 && saved[0].Config != "":
		return s.importSaved(ctx, archive, saved, ref)
	case archive.find(layoutMarker, kindFile) != nil:
		return s.importLayout(ctx, archive.content, ref)
	case !slices.ContainsFunc(systemFolders, func(dir string) bool { return archive.find(dir, kindDir) != nil }):
		return draft{}, errdefs.Invalidf("it is neither a `docker save` archive, an OCI layout nor a root with bin, usr, lib or etc at its top; pack a root with `tar -C ROOT -c .`")
	}
	rec := record{Image: Image{Digest: "sha256:" + id, Platform: hostPlatform}, Layers: []string{id}}
	err = s.ensure(ctx, "layers", layerFolder(id), func(work string) error { return os.Rename(dir, work) })
	return draft{record: rec, config: rootConfig(id), isRootTarball: true}, err
}

// savedImage is an item of the manifest.json that docker save writes.
type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func (s *Store) importSaved(ctx context.Context, archive *tree, saved []savedImage, ref Name) (draft, error) {
	i := slices.IndexFunc(saved, func(img savedImage) bool {
		return len(saved) == 1 || slices.ContainsFunc(img.RepoTags, ref.is)
	})
	if i < 0 {
		var tags []string
		for _, img := range saved {
			tags = append(tags, img.RepoTags...)
		}
		return draft{}, errdefs.Invalidf("the archive holds %d images; import it under one of their names: %s", len(saved), strings.Join(tags, ", "))
	}
	img := saved[i]

	config, err := ReadMetadata(archive.open(img.Config))
	if err != nil {
		return draft{}, err
	}
	digest := "sha256:" + hashOf(string(config))
	// The configuration's file is named for its digest.
	claim := strings.TrimPrefix(strings.TrimSuffix(path.Base(img.Config), ".json"), "sha256:")
	if want, err := v1.NewHash("sha256:" + claim); err == nil && want.String() != digest {
		return draft{}, errdefs.Invalidf("its configuration has the digest %s, not %s; save the image again", digest, want)
	}
	src := Source{Digest: digest, Config: config}
	for _, file := range img.Layers {
		// Looked up here, because a tree is not safe for concurrent use.
		content, err := archive.content(file)
		if err != nil {
			return draft{}, err
		}
		src.Layers = append(src.Layers, fileBlob(content))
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
