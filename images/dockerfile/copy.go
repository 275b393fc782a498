package dockerfile

import (
	"context"
	"encoding/hex"
	"io/fs"
	"net/url"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	mode "github.com/tonistiigi/dchapes-mode"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/host/build"
)

func (p *planner) copy(ctx context.Context, s *stage, c *instructions.CopyCommand) (*build.Copy, error) {
	switch {
	case c.Parents:
		return nil, unsupported("COPY --parents", "give each folder a COPY of its own")
	case len(c.ExcludePatterns) > 0:
		return nil, unsupported("COPY --exclude", "list those files in .dockerignore")
	}
	from, err := p.source(ctx, s, c.From)
	if err != nil {
		return nil, err
	}
	var sources []build.Source
	for _, name := range c.SourcePaths {
		if isURL(name) || isRepository(name) {
			return nil, errdefs.Invalidf("COPY takes no URL; use ADD")
		}
		sources = append(sources, build.Source{From: from, Path: name})
	}
	return newCopy(sources, c.SourcesAndDest, c.Chown, c.Chmod, c.Link)
}

func (p *planner) add(c *instructions.AddCommand) (*build.Copy, error) {
	checksum, isSHA256 := strings.CutPrefix(c.Checksum, "sha256:")
	decoded, err := hex.DecodeString(checksum)
	var sources []build.Source
	for _, name := range c.SourcePaths {
		source := build.Source{From: p.folder, Path: name, Unpack: true}
		if isRepository(name) {
			return nil, unsupported("ADD of a git repository", "clone it in a RUN")
		} else if isURL(name) {
			source = build.Source{URL: name, Checksum: hex.EncodeToString(decoded)}
		}
		if c.Unpack != nil {
			source.Unpack = *c.Unpack
		}
		sources = append(sources, source)
	}
	switch {
	case len(c.ExcludePatterns) > 0:
		return nil, unsupported("ADD --exclude", "list those files in .dockerignore")
	case c.Checksum == "":
	case len(sources) != 1 || sources[0].URL == "":
		return nil, errdefs.Invalidf("--checksum is for a single URL; give that an ADD of its own")
	case !isSHA256 || err != nil || len(decoded) != 32:
		return nil, errdefs.Invalidf("%.100q is no checksum that Sable knows; write sha256: and 64 hexadecimal digits", c.Checksum)
	}
	return newCopy(sources, c.SourcesAndDest, c.Chown, c.Chmod, c.Link)
}

func isURL(name string) bool {
	return strings.HasPrefix(name, "http://") || strings.HasPrefix(name, "https://")
}

func isRepository(name string) bool {
	if parsed, err := url.Parse(name); err == nil && isURL(name) {
		return strings.HasSuffix(parsed.Path, ".git")
	}
	return strings.HasPrefix(name, "git://") || strings.HasPrefix(name, "ssh://") || strings.HasPrefix(name, "git@") && strings.Contains(name, ":")
}

func newCopy(sources []build.Source, written instructions.SourcesAndDest, chown, chmod string, link bool) (c *build.Copy, err error) {
	for _, heredoc := range written.SourceContents {
		sources = append(sources, build.Source{From: build.Text(heredoc.Path, heredoc.Data, 0o644), Path: "*"})
	}
	// As under BuildKit, --chmod undoes --link. So does an owner's name, which needs the image.
	c = &build.Copy{Sources: sources, Dest: written.DestPath, Chown: chown, Link: link && chmod == "" && strings.Trim(chown, "0123456789:") == ""}
	if chmod != "" {
		c.Chmod, err = parseChmod(chmod)
	}
	return c, err
}

// specialBits are those that chmod and package fs spell differently.
var specialBits = map[int64]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky}

func parseChmod(text string) (func(int64, bool) int64, error) {
	if bits, err := strconv.ParseUint(text, 8, 12); err == nil {
		return func(int64, bool) int64 { return int64(bits) }, nil
	}
	changes, err := mode.Parse(text)
	if err != nil || strings.Trim(text, "0123456789") == "" {
		return nil, errdefs.Invalidf("--chmod=%.40q is no mode; write one such as 644 or u+x", text)
	}
	return func(bits int64, isDir bool) int64 {
		before := fs.FileMode(bits) & fs.ModePerm
		if isDir {
			before |= fs.ModeDir
		}
		for bit, flag := range specialBits {
			if bits&bit != 0 {
				before |= flag
			}
		}
		return build.ModeBits(changes.Apply(before))
	}, nil
}
