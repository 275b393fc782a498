package cli

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/image"
	"github.com/sable/sable/internal/host/project"
)

func newCache() *cobra.Command {
	var asJSON, quiet bool
	list := &cobra.Command{
		Use:   "ls",
		Short: "List the projects' and the builds' caches, the last used first",
		Args:  noArguments,
		RunE:  func(*cobra.Command, []string) error { return listCaches(asJSON, quiet) },
	}
	list.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	list.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the IDs")
	list.MarkFlagsMutuallyExclusive("quiet", "json")
	return group(&cobra.Command{
		Use:   "cache",
		Short: "Manage the caches of --project, and those of image builds",
	}, list, &cobra.Command{
		Use:     "rm DIR|ID...",
		Short:   "Remove a project's caches, or a tenant's cached steps, cache mounts and cached images",
		Example: "  sable cache rm .\n  sable cache rm $(sable cache ls -q)",
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			if len(names) == 0 {
				return errors.New("no cache was named; write `sable cache rm DIR`")
			}
			for _, name := range names {
				err = errors.Join(err, removeCache(cmd.Context(), name))
			}
			return err
		},
	})
}

// buildCache and an owner's ID make that of its build cache.
const buildCache = "builds-"

// buildCaches describes each tenant's as that of no project.
func buildCaches() (caches []project.CacheInfo, err error) {
	store, err := image.Default()
	if err != nil {
		return nil, err
	}
	usages, err := store.Usages()
	for _, u := range usages {
		if u.Steps > 0 {
			caches = append(caches, project.CacheInfo{ID: buildCache + u.Owner, Tenant: u.Tenant, Size: u.Cache, Measured: time.Now().UTC(), Used: u.Used.UTC()})
		}
	}
	return caches, err
}

func removeCache(ctx context.Context, name string) error {
	builds, _ := buildCaches() // a damaged image store must not keep a project's cache
	if !slices.ContainsFunc(builds, func(c project.CacheInfo) bool { return c.ID == name }) {
		return project.RemoveCaches(name)
	}
	store, err := image.Default()
	if err != nil {
		return err
	}
	return store.RemoveCache(ctx, strings.TrimPrefix(name, buildCache))
}

func listCaches(asJSON, quiet bool) error {
	caches, err := project.Caches()
	if err != nil {
		return err
	}
	builds, err := buildCaches()
	if err != nil {
		return err
	}
	caches = append(caches, builds...)
	slices.SortStableFunc(caches, func(a, b project.CacheInfo) int { return b.Used.Compare(a.Used) })
	if asJSON {
		return printJSON(caches)
	}
	var rows [][]string
	for _, c := range caches {
		rows = append(rows, []string{
			c.ID, bytesize.Format(c.Size), c.Used.Local().Format("2006-01-02 15:04"), termsafe.Line(c.Image, 100), c.Tenant, termsafe.Line(string(c.Project), 300),
		})
	}
	return printTable("ID\tSIZE\tUSED\tIMAGE\tTENANT\tPROJECT", rows, quiet)
}
