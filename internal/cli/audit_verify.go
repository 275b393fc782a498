package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sable/sable/internal/base/textfile"
	"github.com/sable/sable/internal/config"
	"github.com/sable/sable/internal/host/auditlog"
)

// exitBroken means that records were checked and are not as they were written.
const exitBroken = 1

// reportBroken gives tampering an exit status of its own.
func reportBroken(err error) error {
	if _, ok := errors.AsType[*auditlog.Broken](err); !ok {
		return err
	}
	say("the audit records do not verify: " + err.Error())
	return exitStatus(exitBroken)
}

func newAuditVerify() *cobra.Command {
	var key auditlog.PublicKey
	var checkpoints []string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "verify [FILE | -]",
		Short: "Check the log, or an export, for tampering",
		Long: `Check the log, or an export, and name the first record that was edited, removed
or reordered. Only a checkpoint kept elsewhere shows that the log was rolled back.

The exit status is 0 if it verifies, 1 if it does not, and 125 if it could not be checked.`,
		Example: "  sable audit checkpoint >> /mnt/safe/checkpoints\n  sable audit verify --checkpoint /mnt/safe/checkpoints",
		Args:    func(cmd *cobra.Command, args []string) error { return noArguments(cmd, args[min(len(args), 1):]) },
		RunE: func(_ *cobra.Command, args []string) error {
			trust, err := readTrust(key, checkpoints)
			if err != nil {
				return err
			}
			var report auditlog.Report
			if len(args) == 0 {
				report, err = verifyLog(trust)
			} else {
				report, err = verifyExport(args[0], trust)
			}
			broken, isBroken := errors.AsType[*auditlog.Broken](err)
			switch {
			case asJSON && isBroken:
				if err := printJSON(map[string]any{"verified": false, "record": broken.Seq, "error": broken.Error()}); err != nil {
					return err
				}
				return exitStatus(exitBroken)
			case err != nil:
				return reportBroken(err)
			case asJSON:
				return printJSON(struct {
					Verified bool `json:"verified"`
					auditlog.Report
				}{true, report})
			}
			_, err = fmt.Println(describeReport(report))
			return err
		},
	}
	cmd.Flags().StringArrayVar(&checkpoints, "checkpoint", nil, "a `file` of lines from 'sable audit checkpoint', or one such line; the records must reach each")
	cmd.Flags().Var(config.Parsed(&key, "key", auditlog.ParsePublicKey), "key", "the public key to trust, from 'sable audit key' (default the checkpoints', else this machine's)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the verdict as JSON")
	return cmd
}

// readTrust leaves the key zero if neither it nor a checkpoint was given.
func readTrust(key auditlog.PublicKey, checkpoints []string) (auditlog.Trust, error) {
	trust := auditlog.Trust{Key: key}
	for _, text := range checkpoints {
		if !strings.HasPrefix(text, auditlog.CheckpointTag+" ") {
			data, err := os.ReadFile(text)
			if err != nil {
				return trust, fmt.Errorf("cannot read the checkpoint: %w; name a file that `sable audit checkpoint` wrote", err)
			}
			text = textfile.WithLF(textfile.Decode(data))
		}
		// An empty file is one empty line, which is refused.
		for n, line := range strings.Split(strings.TrimSpace(text), "\n") {
			checkpoint, err := auditlog.ParseCheckpoint(line)
			if err != nil {
				return trust, fmt.Errorf("line %d of --checkpoint: %w", n+1, err)
			}
			trust.Checkpoints = append(trust.Checkpoints, checkpoint)
			if trust.Key == (auditlog.PublicKey{}) {
				trust.Key = checkpoint.Key
			}
		}
	}
	return trust, nil
}

func verifyLog(trust auditlog.Trust) (report auditlog.Report, err error) {
	err = readAuditLog(func(log *auditlog.Reader) (err error) {
		if trust.Key == (auditlog.PublicKey{}) {
			trust.Key, err = log.Key()
		}
		if err == nil {
			report, err = log.Verify(trust)
		}
		return err
	})
	if errors.Is(err, auditlog.ErrNoLog) && len(trust.Checkpoints) > 0 {
		err = &auditlog.Broken{Reason: "a checkpoint shows that there was a log, but " + errors.Unwrap(err).Error()}
	}
	return report, err
}

func verifyExport(file string, trust auditlog.Trust) (report auditlog.Report, err error) {
	var in io.Reader = os.Stdin
	if file != "-" {
		f, err := os.Open(file)
		if err != nil {
			return report, fmt.Errorf("cannot read the export: %w; name a file that `sable audit export` wrote", err)
		}
		defer f.Close()
		in = f
	}
	if trust.Key == (auditlog.PublicKey{}) {
		err := inAuditLog(func(dir string) (err error) { trust.Key, err = auditlog.HostKey(dir); return err })
		if errors.Is(err, os.ErrNotExist) {
			err = errors.New("this machine has no audit key to check the export with; pass --key with what `sable audit key` prints where it was made")
		}
		if err != nil {
			return report, err
		}
	}
	return auditlog.VerifyExport(textfile.NewReader(in), trust)
}

func describeReport(r auditlog.Report) string {
	text := fmt.Sprintf("ok: %d records verify", r.Records)
	if r.Records > 0 {
		text += fmt.Sprintf(" (%d to %d)", r.First, r.Last)
	}
	if r.Pruned > 0 {
		text += fmt.Sprintf("; %d before them were pruned", r.Pruned)
	}
	if r.Outdated > 0 {
		text += fmt.Sprintf("; checkpoints that cover only pruned records: %d", r.Outdated)
	}
	switch {
	case r.Filter != nil:
		filter, _ := auditlog.Marshal(r.Filter)
		return text + "; they are those that match " + string(filter)
	case r.Checkpoints > 0:
		return text + fmt.Sprintf("; checkpoints that match: %d", r.Checkpoints)
	}
	return text + "; without a recent --checkpoint, a rollback would not show"
}

func newAuditCheckpoint() *cobra.Command {
	return &cobra.Command{
		Use:   "checkpoint",
		Short: "Print a signed line that fixes the log so far, to keep elsewhere",
		Args:  noArguments,
		RunE: func(*cobra.Command, []string) error {
			return reportBroken(readAuditLog(func(log *auditlog.Reader) error { return printLine(log.Checkpoint()) }))
		},
	}
}

func newAuditKey() *cobra.Command {
	return &cobra.Command{
		Use:   "key",
		Short: "Print the public key that checks this log's signatures",
		Args:  noArguments,
		RunE: func(*cobra.Command, []string) error {
			return readAuditLog(func(log *auditlog.Reader) error { return printLine(log.Key()) })
		},
	}
}
