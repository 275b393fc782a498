package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sable/sable"
	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/packages"
)

// minPackageLayerID is the shortest start of an ID that is taken for one.
const minPackageLayerID = 6

func newPackageLayers() *cobra.Command {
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
		}
		return printPackageLayers(store.List(), quiet)
	})
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON array with id, kind, requirements, settings, installed, image, backend, size, added, used and transient")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the IDs")
	cmd.MarkFlagsMutuallyExclusive("quiet", "json")
	return cmd
}

func printPackageLayers(records []packages.Record, quiet bool) error {
	var rows [][]string
	for _, r := range records {
		const minute = "2006-01-02 15:04"
		rows = append(rows, []string{packages.Short(r.ID), termsafe.Line(cmp.Or(r.Python, r.Image), 200), bytesize.Format(r.Size),
			r.Added.Local().Format(minute), r.Used.Local().Format(minute), fmt.Sprintf("%s: %s", cmp.Or(r.Kind, "damaged"), r.Want)})
	}
	return printTable("LAYER\tFOR\tSIZE\tADDED\tUSED\tPACKAGES", rows, quiet)
}

var errNoPackageLayer = errors.New("there is no such layer")

func findPackageLayer(start string) (*packages.Store, packages.Record, error) {
	store, err := packages.Existing()
	if err != nil {
		return nil, packages.Record{}, err
	}
	found := slices.DeleteFunc(store.List(), func(r packages.Record) bool { return len(start) < minPackageLayerID || !strings.HasPrefix(r.ID, start) })
	switch len(found) {
	case 0:
		return nil, packages.Record{}, fmt.Errorf("%w: %s; `sable image layers` lists their IDs", errNoPackageLayer, start)
	case 1:
		return store, found[0], nil
	}
	return nil, packages.Record{}, fmt.Errorf("%d layers have an ID that starts with %s; give more of it", len(found), start)
}

func newRefresh() *cobra.Command {
	var flags config.Options
	cmd := &cobra.Command{
		Use:   "refresh LAYER...",
		Short: "Install layers of packages again, with the versions that the index has now",
		Long: `Install layers of packages again, with the versions that the index has now, and
print their IDs. Each is built on the back end that first built it, unless a flag
names another. If that fails, the layer stays as it was. Sandboxes that are
running keep the files that they have.`,
	}
	addFlags(cmd, &flags, choosesBackend)
	addFlags(cmd, &flags, choosesAudit)
	return imageCommand(cmd, cobra.MinimumNArgs(1), func(ctx context.Context, _ *image.Store, ids []string) (err error) {
		for _, id := range ids {
			if ctx.Err() == nil {
				err = errors.Join(err, refreshPackageLayer(ctx, flags, id))
			}
		}
		return cmp.Or(err, ctx.Err())
	})
}

func refreshPackageLayer(ctx context.Context, chosen config.Options, id string) (err error) {
	store, r, err := findPackageLayer(id)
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
	if isAuto(&chosen) && chosen.Runtime == "" {
		chosen.Backend, spec.Isolation = r.Backend, sable.Level(r.Isolation)
	}
	backend, err := backendFor(&chosen)
	if err != nil {
		return err
	}
	recorder, done, err := openRecorder(&chosen)
	if err != nil {
		return err
	}
	spec.Recorder = recorder
	defer func() { err = errors.Join(err, done()) }()
	sandbox, err := sable.Open(packages.Refreshing(ctx), backend, spec)
	if err != nil {
		return err
	}
	now := sandbox.Policy().Layers[0]
	if err := sandbox.Close(); err != nil {
		return err
	}
	// On the same back end another ID means that the image has changed, and that the old layer fits nothing.
	// If the user's settings have changed instead, it still serves those who have the old ones.
	_, fresh, err := findPackageLayer(now)
	if err != nil {
		return err
	}
	if now != r.ID && chosen.Backend == r.Backend && slices.Equal(fresh.Settings, r.Settings) && slices.Equal(fresh.Folders, r.Folders) {
		if err := store.Remove(r.ID); err != nil {
			sayError(err)
		}
	}
	_, err = fmt.Println(packages.Short(now))
	return err
}
