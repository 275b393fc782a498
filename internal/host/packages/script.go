package packages

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/base/textfile"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/protocol/interp"
)

// MetadataStart is the line that opens a script's inline metadata (PEP 723).
const MetadataStart = "# /// script"

const (
	maxMetadata     = 64 << 10
	maxDependencies = 200
)

// Script is code that is about to run in a sandbox of its own, as in sable.Code.
type Script struct{ Source, File, Language string }

// WithScript adds the dependencies that a Python script declares, if s allows
// that. A model wrote them, so they can only name packages of the index.
// writable is as for WithFiles.
func (s Set) WithScript(script Script, writable []string) (Set, error) {
	if !s.ScriptDeps || cmp.Or(script.Language, interp.LanguageOf(script.File)) != "python" {
		return s, nil
	}
	if script.File != "" {
		if info, err := os.Stat(script.File); err == nil && !info.Mode().IsRegular() {
			return s, errdefs.Invalidf("%s is not a regular file, so its dependencies cannot be read ahead; pass such code on stdin, with -", quoted(script.File))
		}
		data, err := mounts.ReadWithin(script.File, mounts.WritableOnPath(script.File, writable), maxFile)
		if err != nil {
			return s, errdefs.Invalidf("cannot read %s: %w; name a script that exists, or pass code with {Code.Source}", quoted(script.File), err)
		}
		script.Source = string(data)
	}
	dependencies, err := dependenciesOf(script.Source)
	if len(dependencies) > 0 {
		s.Pip = slices.Concat(s.Pip, []string{scriptHeading}, dependencies)
	}
	return s, err
}

// scriptHeading is a comment, so it is no part of a package layer's key.
const scriptHeading = "# declared by a script"

// Scripted reports whether a script chose some of the packages in the package layer of that kind.
func (s Set) Scripted(kind Kind) bool { return kind == Pip && slices.Contains(s.Pip, scriptHeading) }

func dependenciesOf(source string) ([]string, error) {
	blocks := metadataBlocks(source)
	switch {
	case len(blocks) == 0:
		return nil, nil
	case len(blocks) > 1:
		return nil, errdefs.Invalidf("the script has %d blocks of inline metadata; keep one", len(blocks))
	case len(blocks[0]) > maxMetadata:
		return nil, errdefs.Invalidf("the script's inline metadata is larger than 64 KiB; keep only its dependencies there")
	}
	var metadata struct {
		Dependencies []string `toml:"dependencies"`
	}
	if err := toml.Unmarshal([]byte(blocks[0]), &metadata); err != nil {
		return nil, errdefs.Invalidf(`the script's inline metadata cannot be read (%s); write it as TOML, such as dependencies = ["pandas"]`, termsafe.Line(err.Error(), 200))
	}
	if len(metadata.Dependencies) > maxDependencies {
		return nil, errdefs.Invalidf("the script declares more than %d dependencies; list only those that it imports", maxDependencies)
	}
	for i, text := range metadata.Dependencies {
		text = strings.Join(strings.Fields(text), " ")
		normal, direct, err := parseRequirement(text)
		if err != nil || direct || strings.Contains(normal, " -") {
			return nil, errdefs.Invalidf(`the script's dependency %s is not a package of the index; give a name, with versions if need be, such as "numpy>=2"`, quoted(text))
		}
		metadata.Dependencies[i] = normal
	}
	return metadata.Dependencies, nil
}

// metadataBlocks returns the content of each. A block ends at the last "# ///"
// in its run of comment lines, and one that never ends is ignored.
func metadataBlocks(source string) (blocks []string) {
	var content strings.Builder
	open, end := false, -1
	for line := range strings.Lines(textfile.WithLF(textfile.Decode(source)) + "\n\n") {
		switch line = strings.TrimRight(line, " \t\n"); {
		case !open:
			open, end = line == MetadataStart, -1
			content.Reset()
		case line == "#" || strings.HasPrefix(line, "# "):
			if line == "# ///" {
				end = content.Len()
			}
			content.WriteString(line[min(2, len(line)):] + "\n")
		default:
			open = false
			if end >= 0 {
				blocks = append(blocks, content.String()[:end])
			}
		}
	}
	return blocks
}
