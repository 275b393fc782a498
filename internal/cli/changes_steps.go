package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/bytesize"
	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/auditlog/records"
	"github.com/sable/sable/internal/host/review"
	"github.com/sable/sable/internal/host/undo"
)

type listedUndoable struct {
	ID        string    `json:"id"`
	Undid     string    `json:"undid,omitempty"`
	Workspace string    `json:"workspace"`
	CreatedAt time.Time `json:"created_at"`
	Changes   int       `json:"changes"`
	Bytes     int64     `json:"bytes"`
	Running   bool      `json:"running"`
	Evicted   bool      `json:"evicted"` // its earliest changes are no longer kept
}

// findUndoable lists the sandboxes and the undos that have closed steps.
func findUndoable() ([]listedUndoable, error) {
	all, failed := undo.List()
	listed := []listedUndoable{}
	for _, s := range all {
		summary, err := review.Summarize(s.ID, s.Steps)
		if failed = errors.Join(failed, err); err != nil || summary.Began.IsZero() {
			continue
		}
		each := listedUndoable{s.ID, "", string(summary.Workspace), summary.Began, len(summary.Changes), s.Bytes(), s.Running, s.Evicted}
		if undid, ok := strings.CutPrefix(summary.Command, "undo "); ok {
			each.Undid = undid
		}
		listed = append(listed, each)
	}
	slices.SortFunc(listed, func(a, b listedUndoable) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return listed, failed
}

func printUndoable(listed []listedUndoable, quiet bool) error {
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
		rows = append(rows, []string{s.ID, s.CreatedAt.Format(time.DateTime + "Z"), by, strconv.Itoa(s.Changes), bytesize.Format(s.Bytes), showName(s.Workspace)})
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
			each.Files = append(each.Files, reviewedFile(c))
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
