package cli

import (
	"errors"
	"os"

	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/host/changelist"
	"github.com/sable/sable/internal/host/review"
)

// filesInRecord keeps a record below the log's limit, even with the longest paths.
const filesInRecord = 64

// audited calls do with a function that puts a report in the audit log.
func audited(do func(record func(*review.Report) error) error) error {
	dir, err := auditlog.Dir()
	if err != nil {
		return err
	}
	log := auditlog.NewWriter(dir)
	err = do(func(report *review.Report) error {
		body := records.Review{Action: report.Action, Workspace: string(report.Workspace), User: os.Getuid(), Sandboxes: report.Sandboxes}
		var entries []auditlog.Entry
		for rest := report.Changes; len(rest) > 0 || entries == nil; rest = rest[len(body.Files):] {
			body.Files = []records.ReviewedFile{}
			for _, c := range rest[:min(len(rest), filesInRecord)] {
				file := changelist.File(c)
				if why := report.Refused[c]; why != nil {
					file.Refused = why.Error()
				}
				body.Files = append(body.Files, file)
			}
			text, err := auditlog.Marshal(body)
			if err != nil {
				return err
			}
			entries = append(entries, auditlog.Entry{Kind: records.KindReview, Tenant: report.Tenant, Sandbox: report.Sandboxes[0], Body: text})
		}
		return log.Append(entries...).Wait()
	})
	if closed := log.Close(); closed != nil && !errors.Is(err, closed) {
		return errors.Join(err, closed)
	}
	return err
}
