package build

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"time"

	"github.com/sable/sable/internal/protocol"
)

// Origin is where a recipe is read from, each time that it is built.
type Origin struct {
	// Key differs between origins.
	Key string
	// Files are the host's that Read may read. They need not exist.
	Files []string
	Read  func() (Recipe, error)
}

// Build is a Recipe.
func (o *Origin) Build(ctx context.Context, b *Builder) (*Stage, error) {
	for _, file := range o.Files {
		b.inputs.addFile(file)
	}
	recipe, err := o.Read()
	if err != nil {
		return nil, err
	}
	return recipe(ctx, b)
}

// Inputs are what an image was built from, in a form that is quick to check.
type Inputs struct {
	// Images holds the digest of each one's configuration, by name.
	Images map[string]string `json:"images"`
	// Files are the host's files and folders that the build looked at, or looked for.
	Files []stamped `json:"files,omitempty"`
	// Unsettled says that one of those had just changed. A second change could have had the same stamp.
	Unsettled bool `json:"unsettled,omitempty"`

	seen map[string]bool
}

type stamped struct {
	Path  protocol.Text `json:"path"`
	Stamp string        `json:"stamp"`
}

// settleTime is the coarsest clock that a file system has.
const settleTime = 2 * time.Second

// Watch returns the inputs of the rest of the build, which are whole once that has ended.
func (b *Builder) Watch() *Inputs {
	b.inputs = &Inputs{Images: map[string]string{}, seen: map[string]bool{}}
	return b.inputs
}

func digestOf(config []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(config)) }

func (in *Inputs) addImage(name string, config []byte) {
	if in != nil {
		in.Images[name] = digestOf(config)
	}
}

// addFile must come before the file is read.
func (in *Inputs) addFile(path string) {
	if in == nil || in.seen[path] {
		return
	}
	stamp, changed := stampOf(path)
	in.seen[path], in.Files = true, append(in.Files, stamped{protocol.Text(path), stamp})
	in.Unsettled = in.Unsettled || time.Since(changed).Abs() < settleTime
}

// stampOf stands for a file and, if it is a link, for its target. A folder's changes with the names in it.
func stampOf(path string) (stamp string, changed time.Time) {
	for _, stat := range []func(string) (os.FileInfo, error){os.Lstat, os.Stat} {
		info, err := stat(path)
		if err != nil {
			break
		}
		id, at := identityOf(info)
		if stamp += fmt.Sprintf("%d %d %d %o;", id, at.UnixNano(), info.Size(), info.Mode()); at.After(changed) {
			changed = at
		}
		if info.Mode()&os.ModeSymlink == 0 {
			break
		}
	}
	return stamp, changed
}

// Hold reports whether all are sure to be as they were. It reads no file.
func (in *Inputs) Hold(ctx context.Context, store Store) bool {
	if in == nil || in.Unsettled {
		return false
	}
	for _, file := range in.Files {
		if stamp, _ := stampOf(string(file.Path)); stamp != file.Stamp {
			return false
		}
	}
	for name, digest := range in.Images {
		if config, _, err := store.Base(ctx, name); err != nil || digestOf(config) != digest {
			return false
		}
	}
	return true
}
