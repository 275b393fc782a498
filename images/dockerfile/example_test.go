package dockerfile_test

import (
	"context"
	"log"
	"os"

	"github.com/sable/sable"
	"github.com/sable/sable/images/dockerfile"
	"github.com/sable/sable/native"
)

func ExampleRead() {
	recipe, err := dockerfile.Read("./task", dockerfile.Options{Args: map[string]string{"VERSION": "2"}})
	if err != nil {
		log.Fatal(err)
	}
	spec := sable.Spec{Network: sable.Network{AllowHosts: []string{"@apt"}}, Progress: os.Stderr}
	if _, err := sable.Build(context.Background(), native.New(), spec, recipe, sable.BuildOptions{Tags: []string{"task:2"}}); err != nil {
		log.Fatal(err)
	}
	// sable.Spec{Image: "task:2"} now runs it.
}
