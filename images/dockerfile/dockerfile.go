// Package dockerfile reads a Dockerfile, with BuildKit's parser, for [sable.Build].
package dockerfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/buildkit/frontend/dockerfile/parser"
	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/base/textfile"
	"github.com/sable/sable/internal/host/mounts"
	"github.com/sable/sable/internal/host/safefs"
)

// maxFile bounds a Dockerfile and a .dockerignore.
const maxFile = 8 << 20

// Options are the settings of one build, as docker build has them.
type Options struct {
	// File is the Dockerfile's path. It defaults to Dockerfile in the context.
	File string
	// Source, if not nil, is read in place of File.
	Source io.Reader
	// Args holds the values of ARG instructions.
	Args map[string]string
	// Target names the stage to build. It defaults to the last.
	Target string
}

// dockerfile never changes once it is read.
type dockerfile struct {
	Options
	name, text string
	context    string
	ignore     []string
}

// Read returns the recipe of a Dockerfile. dir is its context, the folder that COPY and ADD read when the recipe is built.
// It reports a mistake in the syntax at once. [sable.Build] refuses what is not supported, before it runs any step.
func Read(dir string, options Options) (sable.Recipe, error) {
	d := &dockerfile{Options: options}
	d.Args = maps.Clone(d.Args)
	info, err := os.Stat(dir)
	if err != nil || !info.IsDir() {
		return nil, errdefs.Invalidf("the context %q is no folder (%w); name the folder that COPY reads, such as .", dir, cmp.Or[error](safefs.Bare(err), syscall.ENOTDIR))
	}
	if d.context, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := d.readText(dir); err != nil {
		return nil, err
	}
	if err := d.readIgnore(dir); err != nil {
		return nil, err
	}
	if _, err := d.parse(); err != nil {
		return nil, err
	}
	return d.build, nil
}

func (d *dockerfile) readText(dir string) (err error) {
	if d.Source != nil {
		d.name, d.File = "Dockerfile", ""
		d.text, err = readAll(d.Source)
	} else {
		d.File = cmp.Or(d.File, filepath.Join(dir, "Dockerfile"))
		d.name = filepath.Base(d.File)
		d.text, err = d.readFile(d.File)
	}
	if err != nil {
		return errdefs.Invalidf("cannot read %s: %w; name the Dockerfile by its true path", cmp.Or(d.File, "the Dockerfile"), err)
	}
	return nil
}

// readIgnore prefers the Dockerfile's own list to the context's.
func (d *dockerfile) readIgnore(dir string) error {
	files := []string{filepath.Join(dir, ".dockerignore")}
	if d.File != "" {
		files = []string{d.File + ".dockerignore", files[0]}
	}
	for _, file := range files {
		text, err := d.readFile(file)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err == nil {
			d.ignore, err = ignorefile.ReadAll(strings.NewReader(text))
		}
		if err == nil {
			_, err = patternmatcher.New(d.ignore)
		}
		if err != nil {
			return errdefs.Invalidf("cannot use %s: %w; correct or remove it", file, err)
		}
		break
	}
	return nil
}

// readFile follows no link out of the context, since whoever wrote that may not be the user.
func (d *dockerfile) readFile(name string) (string, error) {
	open := func() (*os.File, error) { return os.Open(name) }
	abs, err := filepath.Abs(name)
	if err != nil {
		return "", err
	}
	if rel, err := filepath.Rel(d.context, abs); err == nil && filepath.IsLocal(rel) {
		open = func() (*os.File, error) { return mounts.OpenRegular(d.context, rel) }
	}
	f, err := open()
	if err != nil {
		return "", safefs.Bare(err)
	}
	defer f.Close()
	text, err := readAll(f)
	return text, safefs.Bare(err)
}

func readAll(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxFile+1))
	if len(data) > maxFile {
		return "", fmt.Errorf("it is larger than %d MiB", maxFile>>20)
	}
	return textfile.WithLF(textfile.Decode(data)), err
}

// parsed is changed as its variables are expanded, so it serves one build.
type parsed struct {
	escape  rune
	globals []instructions.ArgCommand
	stages  []instructions.Stage
}

func (d *dockerfile) parse() (p parsed, err error) {
	if syntax, _, _, ok := parser.DetectSyntax([]byte(d.text)); ok && !isDockers(syntax) {
		return p, errdefs.Invalidf("%s: the front end %.100q is not supported; use docker/dockerfile, or remove the syntax line", d.name, syntax)
	}
	result, err := parser.Parse(strings.NewReader(d.text))
	if err == nil {
		p.escape = result.EscapeToken
		p.stages, p.globals, err = instructions.Parse(result.AST, nil)
	}
	if located, ok := errors.AsType[*parser.LocationError](err); ok && len(located.Locations) > 0 {
		return p, errdefs.Invalidf("%s: %w", d.place(located.Locations[0]), termsafe.Error(located, 300))
	} else if err != nil {
		return p, errdefs.Invalidf("%s: %w", d.name, termsafe.Error(err, 300))
	} else if len(p.stages) == 0 {
		return p, errdefs.Invalidf("%s has no FROM; add one", d.name)
	}
	return p, nil
}

// isDockers reports whether a front end's image, on whatever registry, is Docker's own.
func isDockers(image string) bool {
	image, _, _ = strings.Cut(image, "@")
	if at := strings.LastIndex(image, ":"); at > strings.LastIndex(image, "/") {
		image = image[:at]
	}
	return strings.HasSuffix("/"+strings.TrimSuffix(image, "-upstream"), "/docker/dockerfile")
}

func (d *dockerfile) place(location []parser.Range) string {
	if len(location) == 0 || location[0].Start.Line < 1 {
		return d.name
	}
	return fmt.Sprintf("%s:%d", d.name, location[0].Start.Line)
}
