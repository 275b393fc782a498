package image

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sable/sable/internal/base/errdefs"
)

const (
	layoutMarker = "oci-layout"
	// The annotations that name an image in a layout. The second has a tag, or a whole name.
	fullNameKey = "io.containerd.image.name"
	refNameKey  = "org.opencontainers.image.ref.name"

	maxLayoutReads = 200 // documents read in the search for an image
)

func blobPath(digest v1.Hash) string { return "blobs/" + digest.Algorithm + "/" + digest.Hex }

// layout reads an OCI image layout.
type layout struct {
	// content returns where a regular file of the layout is on the host.
	content func(name string) (string, error)
	reads   int
	offered []string // the platforms that were passed over
}

// source finds the image for this machine. Among images of several names it takes ref.
func (l *layout) source(ref Name) (Source, error) {
	var index v1.IndexManifest
	if _, err := l.read("index.json", &index); err != nil {
		return Source{}, err
	}
	candidates, err := named(index.Manifests, ref)
	if err != nil {
		return Source{}, err
	}
	var found *Source
	for _, d := range candidates {
		src, err := l.search(d)
		switch {
		case err != nil:
			return Source{}, err
		case src == nil:
			continue
		case found != nil && found.Digest != d.Digest.String():
			return Source{}, errdefs.Invalidf("the layout holds several images for %s that no name tells apart; save only one", hostPlatform)
		}
		found, src.Digest = src, d.Digest.String()
		if d.Platform != nil { // the first that fits, as in any list of platforms
			break
		}
	}
	if found == nil {
		return Source{}, errdefs.Invalidf("it is built for %s, not %s; use another image", cmp.Or(strings.Join(l.offered, ", "), "no platform"), hostPlatform)
	}
	return *found, nil
}

// named returns the items of a layout's index that ref can mean.
func named(all []v1.Descriptor, ref Name) ([]v1.Descriptor, error) {
	nameOf := func(d v1.Descriptor) string { return cmp.Or(d.Annotations[fullNameKey], d.Annotations[refNameKey]) }
	for _, fits := range []func(v1.Descriptor) bool{
		func(d v1.Descriptor) bool { return ref.is(nameOf(d)) },
		func(d v1.Descriptor) bool { return nameOf(d) == ref.Ref.Identifier() },
	} {
		if some := slices.DeleteFunc(slices.Clone(all), func(d v1.Descriptor) bool { return !fits(d) }); len(some) > 0 {
			return some, nil
		}
	}
	var names []string
	for _, d := range all {
		if name := nameOf(d); name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	if names = slices.Compact(names); len(names) > 1 {
		return nil, errdefs.Invalidf("the layout holds %d images; import it under one of their names or tags: %s", len(names), strings.Join(names, ", "))
	}
	return all, nil
}

// search returns the first image for this machine that d is or lists, or nil.
func (l *layout) search(d v1.Descriptor) (*Source, error) {
	if d.Platform != nil && !l.fits(*d.Platform) {
		return nil, nil
	}
	if d.MediaType.IsIndex() {
		var index v1.IndexManifest
		if _, err := l.readBlob(d, &index); err != nil {
			return nil, err
		}
		for _, child := range index.Manifests {
			if src, err := l.search(child); src != nil || err != nil {
				return src, err
			}
		}
	}
	if !d.MediaType.IsImage() {
		return nil, nil
	}
	var manifest v1.Manifest
	if _, err := l.readBlob(d, &manifest); err != nil || !manifest.Config.MediaType.IsConfig() {
		return nil, err
	}
	var platform v1.Platform
	config, err := l.readBlob(manifest.Config, &platform)
	if err != nil || !l.fits(platform) {
		return nil, err
	}
	src := &Source{Config: config}
	for _, layer := range manifest.Layers {
		content, err := l.content(blobPath(layer.Digest))
		if err != nil {
			return nil, err
		}
		src.Layers = append(src.Layers, fileBlob(content))
	}
	return src, nil
}

func fileBlob(path string) Blob {
	return Blob{Open: func(context.Context) (io.ReadCloser, error) { return os.Open(path) }}
}

func (l *layout) fits(p v1.Platform) bool {
	if p.OS == "linux" && p.Architecture == runtime.GOARCH {
		return true
	}
	if p.OS != "" && p.OS != "unknown" { // an attestation
		l.offered = append(l.offered, p.String())
	}
	return false
}

// read decodes a JSON document, and returns its bytes too.
func (l *layout) read(name string, into any) ([]byte, error) {
	l.reads++
	if l.reads > maxLayoutReads {
		return nil, errdefs.Invalidf("the layout has too many manifests; save only one image")
	}
	path, err := l.content(name)
	if err != nil {
		return nil, err
	}
	data, err := ReadMetadata(os.Open(path))
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, into); err != nil {
		return nil, errdefs.Invalidf("%s of the OCI layout is damaged (%w); save the image again", name, err)
	}
	return data, nil
}

func (l *layout) readBlob(d v1.Descriptor, into any) ([]byte, error) {
	sum, err := v1.Hasher(d.Digest.Algorithm)
	if err != nil {
		return nil, errdefs.Invalidf("the OCI layout is damaged (%w); save the image again", err)
	}
	data, err := l.read(blobPath(d.Digest), into)
	if err != nil {
		return nil, err
	}
	sum.Write(data)
	if hex.EncodeToString(sum.Sum(nil)) != d.Digest.Hex {
		return nil, errdefs.Invalidf("%s of the OCI layout does not have that digest; save the image again", blobPath(d.Digest))
	}
	return data, nil
}
