package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/auditlog"
)

func newAuditPrune() *cobra.Command {
	var keep auditlog.Retention
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "prune",
		Short:   "Remove the oldest records, leaving a log that still verifies",
		Example: "  sable audit prune --older-than 90d --max-size 2g",
		Args:    noArguments,
		RunE: func(*cobra.Command, []string) error {
			if keep.Before.IsZero() && keep.MaxBytes == 0 {
				return errors.New("nothing says what to keep; give --older-than, --max-size or both")
			}
			var done auditlog.Pruned
			err := inAuditLog(func(dir string) (err error) { done, err = auditlog.Prune(dir, keep); return err })
			if _, broken := errors.AsType[*auditlog.Broken](err); broken {
				return reportBroken(fmt.Errorf("%w; pruning would destroy the evidence, so copy the log and then add --unsafe-unverified", err))
			}
			switch {
			case err != nil && !errors.Is(err, auditlog.ErrNoLog):
				return err
			case asJSON:
				return printJSON(done)
			}
			_, err = fmt.Printf("removed %d records; the log took %s and now takes %s\n",
				done.Records, bytesize.Format(done.BytesBefore), bytesize.Format(done.BytesAfter))
			return err
		},
	}
	cmd.Flags().Var(config.Parsed(&keep.Before, "time", parseMoment), "older-than", "remove records older than this age, such as 30d, or from before this date")
	cmd.Flags().Var(config.Size(&keep.MaxBytes), "max-size", "remove the oldest records until the log is no larger than this")
	cmd.Flags().BoolVar(&keep.Unverified, "unsafe-unverified", false, "remove records even if they do not verify; the log notes this")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print what was done as JSON")
	return cmd
}
