package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/host/changelist"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/undo"
)

func printUndoable(listed []changelist.Undoable, quiet bool) error {
	var rows [][]string
	for _, s := range listed {
		by := "sandbox"
		if s.Undid != "" {
			by = "undo of " + termsafe.Line(s.Undid, 40)
		} else if s.Running {
			by = "running sandbox"
		}
		if s.Evicted {
			by += " (in part)"
		}
		rows = append(rows, []string{s.ID, s.CreatedAt.Format(time.DateTime + "Z"), by, strconv.Itoa(s.Changes), bytesize.Format(s.Bytes), changelist.Quote(s.Workspace)})
	}
	return printTable("CAN BE UNDONE\tSINCE\tMADE BY\tCHANGES\tSIZE\tFOLDER", rows, quiet)
}

type listedStep struct {
	Calls     []string               `json:"calls"`
	Command   string                 `json:"command,omitempty"`
	CreatedAt time.Time              `json:"created_at"`
	Files     []records.ReviewedFile `json:"files"`
}

// listSteps shows the calls that can be undone, and the paths of each.
func listSteps(steps *review.Steps, asJSON bool) error {
	listed := []listedStep{}
	var rows [][]string
	for _, step := range steps.Chosen {
		summary, err := review.Summarize(steps.ID, []undo.Step{step})
		if err != nil {
			return err
		}
		each := listedStep{Calls: append([]string{}, summary.Calls...), Command: summary.Command, CreatedAt: summary.Began}
		calls := termsafe.Line(cmp.Or(strings.Join(summary.Calls, ","), "-"), 200)
		if summary.Command == "apply" {
			calls += " (apply)"
		}
		for _, c := range summary.Changes {
			each.Files = append(each.Files, changelist.File(c))
			rows = append(rows, []string{calls, summary.Began.Format(time.DateTime + "Z"), c.Kind(), showPath(c)})
		}
		if each.Files != nil {
			listed = append(listed, each)
		}
	}
	defer tellGaps(steps)
	if asJSON {
		return printJSON(listed)
	}
	if err := printTable("CALL\tTIME\tCHANGE\tPATH", rows, false); err != nil {
		return err
	}
	say(fmt.Sprintf("`sable changes undo %s` puts these back; a call's id or a path narrows that", cmp.Or(steps.Call, steps.ID)))
	return nil
}
