package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/project"
)

func newCache() *cobra.Command {
	var asJSON, quiet bool
	list := &cobra.Command{
		Use:   "ls",
		Short: "List the projects' caches, the last used first",
		Args:  noArguments,
		RunE:  func(*cobra.Command, []string) error { return listCaches(asJSON, quiet) },
	}
	list.Flags().BoolVar(&asJSON, "json", false, "print a JSON array")
	list.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the IDs")
	list.MarkFlagsMutuallyExclusive("quiet", "json")
	return group(&cobra.Command{
		Use:   "cache",
		Short: "Manage the download and build caches of --project",
	}, list, &cobra.Command{
		Use:     "rm DIR|ID...",
		Short:   "Remove a project's caches",
		Example: "  sable cache rm .\n  sable cache rm $(sable cache ls -q)",
		RunE: func(_ *cobra.Command, names []string) (err error) {
			if len(names) == 0 {
				return errors.New("no cache was named; write `sable cache rm DIR`")
			}
			for _, name := range names {
				err = errors.Join(err, project.RemoveCaches(name))
			}
			return err
		},
	})
}

func listCaches(asJSON, quiet bool) error {
	caches, err := project.Caches()
	if err != nil {
		return err
	}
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
