package build

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
)

// Inputs are what an image was built from, in a form that is quick to check.
type Inputs struct {
	// Images holds the digest of each one's configuration, by name.
	Images map[string]string `json:"images"`
}

// Watch returns the inputs of the rest of the build, which are whole once that has ended.
func (b *Builder) Watch() *Inputs {
	b.inputs = &Inputs{Images: map[string]string{}}
	return b.inputs
}

func digestOf(config []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(config)) }

func (in *Inputs) addImage(name string, config []byte) {
	if in != nil {
		in.Images[name] = digestOf(config)
	}
}

// Hold reports whether all are still as they were.
func (in *Inputs) Hold(ctx context.Context, store Store) bool {
	return in != nil && !slices.ContainsFunc(slices.Collect(maps.Keys(in.Images)), func(name string) bool {
		config, _, err := store.Base(ctx, name)
		return err != nil || digestOf(config) != in.Images[name]
	})
}
