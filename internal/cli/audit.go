package cli

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/render"
)

func newAudit() *cobra.Command {
	return group(&cobra.Command{
		Use:   "audit",
		Short: "Read, check and prune the log of what sandboxes did",
	}, newAuditList(), newAuditShow(), newAuditSave(), newAuditUI(), newAuditExport(), newAuditVerify(), newAuditCheckpoint(), newAuditKey(), newAuditPrune())
}

// inAuditLog calls fn with the log's folder, and says what to do about a missing log.
func inAuditLog(fn func(dir string) error) error {
	dir, err := auditlog.Dir()
	if err == nil {
		err = fn(dir)
	}
	if errors.Is(err, auditlog.ErrNoLog) {
		return fmt.Errorf("%w; run something first, or set SABLE_HOME to the folder that holds it", err)
	}
	return err
}

func readAuditLog(fn func(*auditlog.Reader) error) error {
	return inAuditLog(func(dir string) error {
		log, err := auditlog.OpenReader(dir)
		if err != nil {
			return err
		}
		defer log.Close()
		return fn(log)
	})
}

func newAuditList() *cobra.Command {
	var filter auditFilter
	var asJSON, all bool
	limit := 50
	cmd := &cobra.Command{
		Use:     "ls",
		Short:   "List calls, newest first",
		Example: "  sable audit ls --status error --since 2h",
		Args:    noArguments,
		RunE: func(*cobra.Command, []string) error {
			var rows []render.Row
			err := readAuditLog(func(log *auditlog.Reader) error {
				f, err := filter.resolve(log)
				if err != nil {
					return err
				}
				return render.Rows(log, f, func(row render.Row) bool {
					rows = append(rows, row)
					return all || len(rows) <= limit
				})
			})
			if err != nil && !errors.Is(err, auditlog.ErrNoLog) {
				return err
			}
			if !all && len(rows) > limit {
				rows = rows[:limit]
				defer say(fmt.Sprintf("these are the newest %d; see more with --limit or --all", limit))
			}
			if !asJSON {
				return printTable(render.Header, render.Cells(rows), false)
			}
			for _, row := range rows {
				if err := printJSON(row); err != nil {
					return err
				}
			}
			return nil
		},
	}
	filter.register(cmd.Flags())
	cmd.Flags().VarP(config.Count(&limit), "limit", "n", "the most calls to list")
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list every call that matches")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each call")
	return cmd
}

func oneCallOrSandbox(_ *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return errors.New("name one call or sandbox; `sable audit ls` lists their ids")
	}
	return nil
}

func newAuditShow() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show all that a call or a sandbox did",
		Long:  "Show all that a call or a sandbox did. The start of an id is enough.",
		Args:  oneCallOrSandbox,
		RunE: func(_ *cobra.Command, args []string) error {
			return reportBroken(readAuditLog(func(log *auditlog.Reader) error {
				if asJSON {
					return render.Story(log, args[0], func(r *auditlog.Record) error { return printJSON(r.Line()) })
				}
				printer := render.NewPrinter(os.Stdout)
				if err := render.Story(log, args[0], printer.Print); err != nil {
					_ = printer.Flush() // the first error says more
					return err
				}
				return printer.Finish()
			}))
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a line of JSON for each record")
	return cmd
}

func newAuditExport() *cobra.Command {
	var filter auditFilter
	cmd := &cobra.Command{
		Use:     "export",
		Short:   "Print records as signed JSON Lines",
		Long:    "Print records as signed JSON Lines, which `sable audit verify FILE` checks.",
		Example: "  sable audit export --tenant acme --since 2026-01-01 > acme.jsonl",
		Args:    noArguments,
		RunE: func(*cobra.Command, []string) error {
			return readAuditLog(func(log *auditlog.Reader) error {
				f, err := filter.resolve(log)
				if err != nil {
					return err
				}
				return log.Export(os.Stdout, f)
			})
		},
	}
	filter.register(cmd.Flags())
	return cmd
}
