package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sable/sable/internal/backend"
	"github.com/sable/sable/internal/backend/vm"
	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/image/registry"
	"github.com/sable/sable/internal/host/packages"
)

func newImage() *cobra.Command {
	var asJSON bool
	list := imageCommand(&cobra.Command{
		Use:   "ls",
		Short: "List the stored images, and the layers of packages",
	}, cobra.ExactArgs(0), func(_ context.Context, store *image.Store, _ []string) error { return listImages(store, asJSON) })
	list.Flags().BoolVar(&asJSON, "json", false, "print a JSON array of the images")

	return group(&cobra.Command{
		Use:   "image",
		Short: "Manage the images of back ends that have no daemon, and cached packages",
	}, list, imageCommand(&cobra.Command{
		Use:     "pull REF",
		Short:   "Fetch an image from its registry, with Docker's credentials",
		Example: "  sable image pull python:3.12-slim",
	}, cobra.ExactArgs(1), pullImage), imageCommand(&cobra.Command{
		Use:   "import FILE NAME",
		Short: "Store a docker save archive, an OCI layout or a root tarball; - is standard input",
		Example: `  sable image import rootfs.tar.gz my-root
  docker save my-app:1 | sable image import - my-app:1`,
	}, cobra.ExactArgs(2), importImage), newImageBuild(), newImageExport(), imageCommand(&cobra.Command{
		Use:     "push NAME [REF]",
		Short:   "Send a stored image to a registry, as REF or under its own name, with Docker's credentials",
		Example: "  sable image push my-app:1 registry.example.com/team/my-app:1",
	}, cobra.RangeArgs(1, 2), pushImage), imageCommand(&cobra.Command{
		Use:   "rm NAME...",
		Short: "Remove images, layers of packages by their IDs, or with host the VMs' disks of it",
	}, cobra.MinimumNArgs(1), removeImages), newPackageLayers(), newRefresh())
}

// imageCommand makes cmd run job on the store, until a signal ends it.
func imageCommand(cmd *cobra.Command, count cobra.PositionalArgs, job func(context.Context, *image.Store, []string) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if count(cmd, args) != nil {
			return fmt.Errorf("wrong number of arguments; write `sable image %s`", cmd.Use)
		}
		store, err := image.Default()
		if err != nil {
			return err
		}
		ctx := interruptible(cmd.Context())
		exitIfStuck(ctx)
		if err := job(ctx, store, args); err != nil {
			return cmp.Or(context.Cause(ctx), err)
		}
		return nil
	}
	return cmd
}

func pullImage(ctx context.Context, store *image.Store, args []string) error {
	progress := newTransferProgress("pulling", args[0])
	img, err := registry.Pull(ctx, store, args[0], progress.report)
	progress.finish()
	if err != nil {
		return err
	}
	return printStored(img)
}

func printStored(img image.Image) error {
	if img.Note != "" {
		fmt.Fprintln(os.Stderr, "sable:", img.Note)
	}
	_, err := fmt.Println(img.Name, img.Digest)
	return err
}

func pushImage(ctx context.Context, store *image.Store, args []string) error {
	to, err := image.ParseName(args[len(args)-1])
	if err != nil {
		return err
	}
	progress := newTransferProgress("pushing", args[0])
	digest, err := registry.Push(ctx, store, args[0], to, progress.report)
	progress.finish()
	if err != nil {
		return err
	}
	_, err = fmt.Println(to.Short, digest)
	return err
}

func importImage(ctx context.Context, store *image.Store, args []string) (err error) {
	file := os.Stdin
	if args[0] != "-" {
		if file, err = os.Open(args[0]); err != nil {
			return fmt.Errorf("%w; name an archive or an OCI layout, or - for standard input", err)
		}
		defer file.Close()
	}
	if term.IsTerminal(int(file.Fd())) {
		return errors.New("the input is a terminal; pipe an archive in, or name a file")
	}
	var img image.Image
	if info, statErr := file.Stat(); statErr == nil && info.IsDir() {
		img, err = store.ImportFolder(ctx, file.Name(), args[1])
	} else {
		img, err = store.Import(ctx, file, args[1])
	}
	if err != nil {
		return err
	}
	return printStored(img)
}

func listImages(store *image.Store, asJSON bool) error {
	images, err := store.List()
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(images)
	}
	var rows [][]string
	for _, img := range images {
		digest := fmt.Sprintf("%.12s", strings.TrimPrefix(img.Digest, "sha256:"))
		rows = append(rows, []string{termsafe.Text(img.Name), digest, bytesize.Format(img.Size), img.Added.Local().Format("2006-01-02 15:04")})
	}
	if err := printTable("NAME\tDIGEST\tSIZE\tADDED", rows, false); err != nil {
		return err
	}
	layers, err := packages.Existing()
	if err != nil {
		return err
	}
	if records := layers.List(); len(records) > 0 {
		fmt.Println()
		return printPackageLayers(records, false)
	}
	return nil
}

// removeImages goes on past a name that it cannot remove.
func removeImages(ctx context.Context, store *image.Store, names []string) (err error) {
	for _, name := range names {
		err = errors.Join(err, removeImage(ctx, store, name))
	}
	return err
}

// removeImage takes name for a package layer's ID if there is such a layer.
func removeImage(ctx context.Context, images *image.Store, name string) error {
	if name == backend.HostImage {
		return vm.RemoveHostDisks()
	}
	layers, r, err := findPackageLayer(name)
	if errors.Is(err, errNoPackageLayer) {
		return images.Remove(ctx, name)
	} else if err != nil {
		return err
	}
	return layers.Remove(r.ID)
}
