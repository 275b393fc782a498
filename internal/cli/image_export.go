package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sable/sable/internal/host/image"
)

func newImageExport() *cobra.Command {
	var output string
	cmd := imageCommand(&cobra.Command{
		Use:   "export NAME [-o FILE]",
		Short: "Write a stored image as an archive that docker load and OCI tools read",
		Example: `  sable image export my-app:1 -o my-app.tar
  sable image export my-app:1 | docker load`,
	}, cobra.ExactArgs(1), func(ctx context.Context, store *image.Store, args []string) error {
		export := func(to *os.File) error {
			if term.IsTerminal(int(to.Fd())) {
				return errors.New("the output is a terminal; pipe the archive on, or name a file with -o")
			}
			return store.Export(ctx, args[0], to)
		}
		if output == "-" {
			return export(os.Stdout)
		}
		return writeArchive(output, export)
	})
	cmd.Flags().StringVarP(&output, "output", "o", "-", "write to this `file`; - is standard output")
	return cmd
}

// writeArchive replaces a regular file only with a whole archive. Anything else, such as a pipe, is written to as it is.
func writeArchive(path string, write func(*os.File) error) error {
	const remedy = "cannot write %s: %w; name another file with -o"
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return fmt.Errorf(remedy, path, errors.Unwrap(err))
		}
		return errors.Join(write(file), file.Close())
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".sable-export-")
	if err != nil {
		return fmt.Errorf(remedy, path, errors.Unwrap(err))
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := write(file); err != nil {
		return err
	}
	if err := errors.Join(file.Sync(), file.Close()); err != nil {
		return fmt.Errorf(remedy, path, err)
	}
	return os.Rename(file.Name(), path)
}
