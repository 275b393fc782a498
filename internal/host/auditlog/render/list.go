// Package render shows audit records to a person. Every text from a record
// is escaped, since the code or whoever edited the log may have chosen it.
package render

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/sable/sable/internal/base/termsafe"
	"github.com/sable/sable/internal/host/auditlog"
	"github.com/sable/sable/internal/host/auditlog/records"
)

// Row is a call in a listing.
type Row struct {
	ID       string    `json:"id"`
	Sandbox  string    `json:"sandbox_id"`
	Tenant   string    `json:"tenant"`
	Time     time.Time `json:"time"` // when it ended, or began if it is unfinished
	Status   string    `json:"status"`
	ExitCode *int      `json:"exit_code"`
	WallMS   *float64  `json:"wall_ms"`
	Command  string    `json:"command"`        // only its start
	User     string    `json:"user,omitempty"` // with a writable root
}

// Rows calls fn for each call that f selects, newest first, while it returns true.
func Rows(log *auditlog.Reader, f auditlog.Filter, fn func(Row) bool) error {
	const pageSize = 64
	for before := int64(0); ; {
		calls, err := log.Calls(f, before, pageSize)
		for _, c := range calls {
			before = c.Last().Seq
			if !fn(NewRow(c)) {
				return nil
			}
		}
		if err != nil || len(calls) < pageSize {
			return err
		}
	}
}

// NewRow sums up a call. What was pruned or cannot be decoded is left empty.
func NewRow(c auditlog.Call) Row {
	last := c.Last()
	row := Row{ID: last.Call, Sandbox: last.Sandbox, Tenant: last.Tenant, Time: last.Time, Status: cmp.Or(last.Status, auditlog.Unfinished)}
	var call records.Call
	if c.Start != nil && json.Unmarshal(c.Start.Body, &call) == nil {
		row.Command = quote(call.Argv)
		if call.Language != "" {
			row.Command = string(call.Language) + ": " + cmp.Or(call.File, call.Preview)
		}
		row.Command, row.User = termsafe.Line(row.Command, 200), termsafe.Line(call.User, 60)
	}
	var end records.Result
	if c.End != nil && json.Unmarshal(c.End.Body, &end) == nil && end.Result != nil {
		row.ExitCode, row.WallMS = &end.Result.ExitCode, &end.Result.Usage.WallMS
	}
	return row
}

// Header names the columns of Cells.
const Header = "TIME (UTC)\tID\tSANDBOX\tTENANT\tSTATUS\tEXIT\tWALL\tCOMMAND"

// Cells spells rows for a table.
func Cells(rows []Row) (table [][]string) {
	for _, row := range rows {
		exit, wall := "", ""
		if row.ExitCode != nil {
			exit, wall = strconv.Itoa(*row.ExitCode), duration(*row.WallMS)
		}
		if row.User != "" {
			row.Command = "as " + row.User + ": " + row.Command
		}
		cells := []string{row.Time.Format(time.DateTime), row.ID, row.Sandbox, row.Tenant, row.Status, exit, wall, row.Command}
		for i, cell := range cells {
			cells[i] = termsafe.Line(cmp.Or(cell, "-"), 60)
		}
		table = append(table, cells)
	}
	return table
}

func duration(ms float64) string {
	return time.Duration(ms * float64(time.Millisecond)).Round(time.Millisecond).String()
}

// quote spells arguments so that their bounds show.
func quote(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		words[i] = arg
		if arg == "" || strings.ContainsAny(arg, " \t\n'\"\\$`|&;<>()*?[]{}#~!") {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
