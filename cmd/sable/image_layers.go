package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/image"
	"github.com/sable/sable/internal/inert"
	"github.com/sable/sable/internal/packages"
)

// minLayerID is the shortest start of an ID that is taken for one.
const minLayerID = 6

func newLayers() *cobra.Command {
	var asJSON, quiet bool
	cmd := imageCommand(&cobra.Command{
		Use:     "layers",
		Short:   "List the cached layers of packages",
		Example: "  sable image rm $(sable image layers -q)",
	}, cobra.ExactArgs(0), func(context.Context, *image.Store, []string) error {
		store, err := packages.Existing()
		switch {
		case err != nil:
			return err
		case asJSON:
			return printJSON(store.List())
		case !quiet:
			return printLayers(store.List())
		}
		for _, r := range store.List() {
			fmt.Println(packages.Short(r.ID))
		}
		return nil
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array, with the versions that were installed")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the IDs")
	cmd.MarkFlagsMutuallyExclusive("quiet", "json")
	return cmd
}

func printLayers(records []packages.Record) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	_, _ = io.WriteString(table, "LAYER\tFOR\tSIZE\tADDED\tUSED\tPACKAGES\n")
	for _, r := range records {
		const minute = "2006-01-02 15:04"
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s: %s\n", packages.Short(r.ID), inert.Line(cmp.Or(r.Python, r.Image), 200), units.BytesSize(float64(r.Size)),
			r.Added.Local().Format(minute), r.Used.Local().Format(minute), cmp.Or(r.Kind, "damaged"), r.Want)
	}
	return table.Flush()
}

// listLayersToo follows the table of images with that of layers, if there are any.
func listLayersToo() error {
	store, err := packages.Existing()
	if err != nil {
		return err
	}
	if records := store.List(); len(records) > 0 {
		fmt.Println()
		return printLayers(records)
	}
	return nil
}

var errNoLayer = errors.New("there is no such layer")

func findLayer(start string) (*packages.Store, packages.Record, error) {
	store, err := packages.Existing()
	if err != nil {
		return nil, packages.Record{}, err
	}
	found := slices.DeleteFunc(store.List(), func(r packages.Record) bool { return len(start) < minLayerID || !strings.HasPrefix(r.ID, start) })
	switch len(found) {
	case 0:
		return nil, packages.Record{}, fmt.Errorf("%w: %s; `sable image layers` lists their IDs", errNoLayer, start)
	case 1:
		return store, found[0], nil
	}
	return nil, packages.Record{}, fmt.Errorf("%d layers have an ID that starts with %s; give more of it", len(found), start)
}

// removeImageOrLayer takes name for a layer's ID if there is such a layer.
func removeImageOrLayer(ctx context.Context, images *image.Store, name string) error {
	store, r, err := findLayer(name)
	if errors.Is(err, errNoLayer) {
		return images.Remove(ctx, name)
	} else if err != nil {
		return err
	}
	return store.Remove(r.ID)
}

type refreshFlags struct {
	backend backendChoice
	audit   auditFlags
}

func newRefresh() *cobra.Command {
	var f refreshFlags
	cmd := &cobra.Command{
		Use:   "refresh LAYER...",
		Short: "Install layers of packages again, with the versions that the index has now",
		Long: `Install layers of packages again, with the versions that the index has now, and
print their IDs. Each is built on the back end that first built it, unless a flag
names another. If that fails, the layer stays as it was. Sandboxes that are
running keep the files that they have.`,
	}
	f.backend.register(cmd.Flags())
	f.audit.register(cmd.Flags())
	return imageCommand(cmd, cobra.MinimumNArgs(1), func(ctx context.Context, _ *image.Store, ids []string) (err error) {
		for _, id := range ids {
			if ctx.Err() == nil {
				err = errors.Join(err, f.refresh(ctx, id))
			}
		}
		return cmp.Or(err, ctx.Err())
	})
}

func (f *refreshFlags) refresh(ctx context.Context, id string) (err error) {
	store, r, err := findLayer(id)
	if err != nil {
		return err
	} else if len(r.Requirements) == 0 {
		return fmt.Errorf("the record of layer %s is damaged; remove it with `sable image rm`, and its next use installs it", id)
	}
	spec := sable.Spec{
		Image: r.Image, Python: r.Python, Limits: sable.Limits{Memory: r.Memory, Disk: r.Disk}, Progress: os.Stderr,
		Network: sable.Network{AddHosts: r.AddHosts}, Packages: sable.Packages{AllowHosts: r.AllowHosts},
	}
	if r.Kind == packages.NPM {
		spec.Packages.NPM = r.Requirements
	} else {
		spec.Packages.Pip, spec.Packages.Constraints = slices.Concat(r.Options, r.Requirements), r.Constraints
	}
	chosen := f.backend
	if chosen.name == "auto" && chosen.runtime == "" {
		chosen.name, spec.Isolation = r.Backend, sable.Level(r.Isolation)
	}
	backend, err := chosen.resolve()
	if err != nil {
		return err
	}
	done, err := f.audit.attach(&spec)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, done()) }()
	box, err := sable.Open(packages.Refreshing(ctx), backend, spec)
	if err != nil {
		return err
	}
	now := box.Policy().Layers[0]
	if err := box.Close(); err != nil {
		return err
	}
	// On the same back end another ID means that the image has changed, and that the old layer fits nothing.
	if now != r.ID && chosen.name == r.Backend {
		if err := store.Remove(r.ID); err != nil {
			say(err.Error())
		}
	}
	_, err = fmt.Println(packages.Short(now))
	return err
}
