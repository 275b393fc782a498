package build

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"runtime"
	"slices"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/termsafe"
)

// Scratch names the image that has no files.
const Scratch = "scratch"

// Stage is an image that is being built.
type Stage struct {
	Config Config

	b      *Builder
	base   string
	layers []string
	rest   document // all else of the configuration
	forced bool
}

// Step is one change to a stage. It has at most one of WorkDir, Run and Copy.
type Step struct {
	// Place says where the step was written, as in "Dockerfile:3", and Text how. Both are only shown.
	Place, Text string
	// Force runs this step and the stage's later ones, whatever is cached.
	Force bool
	// Log, if not nil, takes the place of the builder's Progress.
	Log io.Writer

	// Configure, if not nil, is called first.
	Configure func(*Config)
	// Author, if not empty, becomes the image's.
	Author string
	// WorkDir becomes the working directory, and is made for the stage's user if it is missing.
	WorkDir string
	Run     *Run
	Copy    *Copy
}

// StepError says which step failed.
type StepError struct {
	Place, Text string
	Err         error
	// Output is the end of what the step printed. It is safe for a terminal.
	Output string
}

func (e *StepError) Error() string {
	text := title(e.Place, e.Text) + ": " + e.Err.Error()
	if e.Output != "" {
		text += "\nthe end of its output:\n" + e.Output
	}
	return text
}

func (e *StepError) Unwrap() error { return e.Err }

func title(place, text string) string {
	if place != "" {
		text = place + ": " + text
	}
	return termsafe.Line(text, 200)
}

// From starts a stage from a stored image, which is pulled if need be, or from Scratch.
func (b *Builder) From(ctx context.Context, name string) (*Stage, error) {
	if name == Scratch {
		return &Stage{b: b, base: name, Config: Config{WorkingDir: "/"}, rest: document{Architecture: runtime.GOARCH, OS: "linux"}}, nil
	}
	config, layers, err := b.Store.Base(ctx, name)
	if err != nil {
		return nil, err
	}
	b.inputs.addImage(name, config)
	return b.stageOf(name, config, layers)
}

func (b *Builder) stageOf(base string, config []byte, layers []string) (*Stage, error) {
	s := &Stage{b: b, base: base, layers: slices.Clone(layers)}
	if err := json.Unmarshal(config, &s.rest); err != nil {
		return nil, errdefs.Invalidf("the configuration of %s is damaged (%w); rebuild that image", base, err)
	}
	s.Config = s.rest.Config
	b.lossy = b.lossy || slices.ContainsFunc(s.rest.History, func(line historyLine) bool { return line.Comment == OneIDComment })
	return s, nil
}

// Fork starts a stage from this one as it is now.
func (s *Stage) Fork() (*Stage, error) {
	config, err := s.document()
	if err != nil {
		return nil, err
	}
	return s.b.stageOf(s.base, config, s.layers)
}

// Files returns the stage's files as they are now.
func (s *Stage) Files(ctx context.Context) (Files, error) { return s.b.Store.Files(ctx, s.layers) }

// Apply takes one step. Its error is a *StepError, unless ctx has ended.
func (s *Stage) Apply(ctx context.Context, step Step) error {
	s.forced, s.rest.Author = s.forced || step.Force, cmp.Or(step.Author, s.rest.Author)
	j := &job{Stage: s, step: step, log: cmp.Or(step.Log, s.b.Progress)}
	if step.Configure != nil {
		step.Configure(&s.Config)
	}
	result, err := Cached{Created: s.rest.Created}, ctx.Err()
	switch {
	case err != nil:
	case step.Run != nil:
		result, err = j.run(ctx, step.Run)
	case step.Copy != nil:
		result, err = j.copy(ctx, step.Copy)
	case step.WorkDir != "":
		s.Config.WorkingDir = s.absolute(step.WorkDir)
		result, err = j.makeWorkDir(ctx)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	j.announce("")
	for _, note := range j.notes {
		j.note(errdefs.SpellingOf(ctx).Message(note))
	}
	if err != nil {
		return &StepError{Place: step.Place, Text: step.Text, Err: err, Output: j.tail.lines()}
	}
	if result.Denial != "" {
		j.note(result.Denial)
	}
	line := historyLine{Created: result.Created, CreatedBy: step.Text, EmptyLayer: len(result.Layers) == 0}
	if s.b.lossy = s.b.lossy || result.OneID; s.b.lossy {
		line.Comment = OneIDComment
	}
	s.layers, s.rest.History, s.rest.Created = append(s.layers, result.Layers...), append(s.rest.History, line), result.Created
	return nil
}

// absolute takes a relative path to be in the working directory.
func (s *Stage) absolute(name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join("/", s.Config.WorkingDir, name)
}

// job is a step that is being taken.
type job struct {
	*Stage
	step      Step
	log       io.Writer
	announced bool
	tail      tail
	notes     []error // shown after the step's line
}

// announce shows the step, once.
func (j *job) announce(suffix string) {
	if !j.announced {
		j.announced = true
		fmt.Fprintf(j.log, "=> %s%s\n", title(j.step.Place, j.step.Text), suffix)
	}
}

func (j *job) note(text string) { fmt.Fprintf(j.log, "sable: %s\n", termsafe.Line(text, 2000)) }

// recall returns the result that is cached under the first of keys to have one.
func (j *job) recall(keys ...string) (Cached, bool) {
	if j.b.NoCache || j.forced {
		return Cached{}, false
	}
	for _, key := range keys {
		if result, ok := j.b.Store.Recall(key); ok {
			j.announce(" (cached)")
			return result, true
		}
	}
	return Cached{}, false
}

func (j *job) remember(result Cached, keys ...string) (_ Cached, err error) {
	result.Created = time.Now().UTC().Truncate(time.Second)
	for _, key := range slices.Compact(keys) {
		err = cmp.Or(err, j.b.Store.Remember(key, result))
	}
	return result, err
}

func (j *job) makeWorkDir(ctx context.Context) (Cached, error) {
	key := j.b.key("workdir", j.stack(), j.Config.WorkingDir, j.Config.User)
	if result, ok := j.recall(key); ok {
		return result, nil
	}
	files, err := j.Files(ctx)
	if err != nil {
		return Cached{}, err
	}
	dir, there, err := resolve(files, j.Config.WorkingDir)
	if err != nil {
		return Cached{}, err
	}
	var result Cached
	if !there.IsDir() {
		result.Layers, err = j.b.writeLayer(ctx, files, func(w *layerWriter) (err error) {
			if w.owner, err = ownerIn(files, j.Config.User); err != nil {
				return err
			}
			return w.makeFolders(dir)
		})
	}
	if err != nil {
		return Cached{}, err
	}
	return j.remember(result, key)
}

// stack stands for the stage's files in a key.
func (s *Stage) stack() string { return fmt.Sprint(s.layers) }
