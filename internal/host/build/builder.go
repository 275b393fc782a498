// Package build makes images, step by step. A [Recipe] says which steps: [Steps] for a plain list, and package
// dockerfile for a Dockerfile. sable.Build runs one, and gives it the store and the sandboxes.
//
// Each step that changes files adds one layer, which is remembered under a key made of the tenant, the layers beneath
// and all that the step depends on. A command runs in a sandbox. Copying happens on the host, but from one archive to
// another: no path of an image ever reaches the host's file system.
//
// Package sable links this one, so the store and the Dockerfile parser, which are heavy, stay behind interfaces.
package build

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sable/sable/internal/host/mounts"
)

// Recipe builds the stages of an image, and returns the last.
type Recipe func(ctx context.Context, b *Builder) (*Stage, error)

// Steps is the recipe that applies steps to the image base, which may be "scratch".
func Steps(base string, steps ...Step) Recipe {
	return func(ctx context.Context, b *Builder) (*Stage, error) {
		stage, err := b.From(ctx, base)
		for _, step := range steps {
			if err == nil {
				err = stage.Apply(ctx, step)
			}
		}
		return stage, err
	}
}

// Builder serves one build, from one goroutine.
type Builder struct {
	Store Store
	// Start makes the sandbox of one step.
	Start func(context.Context, Root) (Sandbox, error)
	// Tenant sets the cached steps and the cache mounts apart from everyone else's.
	Tenant string
	// Network stands for the rules that the sandboxes have.
	Network string
	// Secrets stands for the names and hosts of their secrets, and has no value.
	Secrets string
	// Disk is their disk limit, which bounds the layer of each.
	Disk int64
	// Hide says what of a host folder does not exist for the build.
	Hide mounts.Policy
	// NoCache runs every step, and starts each cache mount empty.
	NoCache bool
	// Progress gets a line for each step, and its output, all safe for a terminal.
	Progress io.Writer

	inputs   *Inputs         // not nil while Watch has them recorded
	lossy    bool            // a step or an image of this build lacks changes of owner, and so may whatever copies from it
	oneID    bool            // a sandbox has turned out to have a single user id
	used     map[string]bool // the keys of the cache mounts that this build has written
	cleanUps []func()
}

// Root is what a step's sandbox starts from.
type Root struct {
	// Image is the stage's base, for the audit log.
	Image     string
	Layers    []string
	User, Dir string
	// Offline takes the network away, whatever the build may reach.
	Offline bool
}

// Sandbox serves one step. Nothing is recorded of it until Run or Download.
type Sandbox interface {
	// OneID reports whether all its users are really one, so that it cannot keep owners.
	OneID() bool
	// Run fails unless the command succeeds. denial is a hint, if the command was kept from a host.
	Run(ctx context.Context, command Command, output io.Writer) (denial string, err error)
	// WriteLayer writes what the command has changed.
	WriteLayer(ctx context.Context, w io.Writer) error
	// Download fetches a URL under the sandbox's network rules, and returns its time, or 1970 if it has none.
	Download(ctx context.Context, url string, w io.Writer) (modified time.Time, err error)
	Close() error
}

// Command is a program with its environment. Env lies beneath the variables that the network needs, and Over above them.
type Command struct{ Argv, Env, Over []string }

// Image describes what was built.
type Image struct {
	// Digest is that of its configuration, which Docker calls the image's ID.
	Digest string
	// Size is the bytes of the files in all its layers, the base's included.
	Size int64
	// Note, if not empty, is a line on its owners and modes for the person who built it.
	Note string
}

// Build runs a recipe, and stores its image under each of names.
func (b *Builder) Build(ctx context.Context, recipe Recipe, names []string) (img Image, err error) {
	defer func() {
		for _, cleanUp := range b.cleanUps {
			cleanUp()
		}
	}()
	for _, name := range names {
		if err := b.Store.CheckName(name); err != nil {
			return img, err
		}
	}
	stage, err := recipe(ctx, b)
	if err != nil {
		return img, err
	}
	config, err := stage.document()
	for _, name := range names {
		if err == nil {
			img, err = b.Store.Name(ctx, name, config)
		}
	}
	return img, err
}

// key names a step's result, or a cache mount.
func (b *Builder) key(parts ...any) string {
	sum := sha256.New()
	fmt.Fprintf(sum, "1 %q", b.Tenant)
	for _, part := range parts {
		fmt.Fprintf(sum, " %#v", part)
	}
	return hex.EncodeToString(sum.Sum(nil))
}

// addLayer stores the archive that write makes.
func (b *Builder) addLayer(ctx context.Context, write func(io.Writer) error) (string, error) {
	return pipeLayer(write, func(r io.Reader) (string, error) { return b.Store.AddLayer(ctx, r) })
}

// commit stores what a sandbox's command has changed.
func (b *Builder) commit(ctx context.Context, sandbox Sandbox) (string, error) {
	return pipeLayer(func(w io.Writer) error { return sandbox.WriteLayer(ctx, w) },
		func(r io.Reader) (string, error) { return b.Store.AddChanges(ctx, r, b.Disk) })
}

func pipeLayer(write func(io.Writer) error, add func(io.Reader) (string, error)) (string, error) {
	r, w := io.Pipe()
	written := make(chan error, 1)
	go func() {
		err := write(w)
		written <- err
		w.CloseWithError(err)
	}()
	id, err := add(r)
	r.Close()
	if cause := <-written; cause != nil && (err == nil || !errors.Is(cause, io.ErrClosedPipe)) {
		return "", cause
	}
	return id, err
}
