package render

import (
	"strconv"

	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
)

func (p *Printer) review(r *auditlog.Record, body records.Review) {
	p.heading(r, "review by uid %d: %s changes to %s", body.User, body.Action, body.Workspace)
	for _, file := range body.Files {
		line := file.Change + " " + file.Type + " " + strconv.Quote(exact(file.Path, file.PathRaw))
		if file.Flag != "" {
			line += ", flagged " + file.Flag
		}
		if file.Refused != "" {
			line = "refused: " + line + ": " + file.Refused
		}
		p.detail("%s", line)
	}
}
