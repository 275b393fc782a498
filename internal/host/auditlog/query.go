package auditlog

import (
	"fmt"
	"strings"
	"time"
)

// Filter selects records. The zero value selects all.
type Filter struct {
	Tenant  string `json:"tenant,omitempty"`
	Sandbox string `json:"sandbox,omitempty"`
	Call    string `json:"call,omitempty"`
	Kind    string `json:"kind,omitempty"`
	// Status selects the records of calls that ended so, or are Unfinished.
	Status string    `json:"status,omitempty"`
	Since  time.Time `json:"since,omitzero"` // inclusive
	Until  time.Time `json:"until,omitzero"` // exclusive
	From   int64     `json:"from,omitempty"` // the least Seq
}

// query is a condition on "records r", with the index that answers it. Naming
// the index keeps the plan independent of the planner's guesses.
type query struct {
	index string
	terms []string
	args  []any
}

// noIndex is for a query that names its records by number.
const noIndex = "-"

func (q *query) and(term string, args ...any) {
	q.terms = append(q.terms, term)
	q.args = append(q.args, args...)
}

func (q *query) from() string {
	from := " FROM records r"
	if q.index == noIndex {
		from += " NOT INDEXED"
	} else if q.index != "" {
		from += " INDEXED BY " + q.index
	}
	return from + " WHERE " + strings.Join(append(q.terms, "1"), " AND ")
}

// query covers all of f but its status. The narrowest index comes last.
func (f Filter) query() *query {
	q := &query{}
	if !f.Since.IsZero() {
		q.index = "by_time"
		q.and("r.time >= ?", f.Since.UnixMicro())
	}
	if !f.Until.IsZero() {
		q.index = "by_time"
		q.and("r.time < ?", f.Until.UnixMicro())
	}
	for _, label := range [][2]string{{"tenant", f.Tenant}, {"sandbox", f.Sandbox}, {"call", f.Call}} {
		if column, value := label[0], label[1]; value != "" {
			q.index = "by_" + column
			q.and(fmt.Sprintf("r.%[1]s = ? AND r.%[1]s <> ''", column), value)
		}
	}
	if f.From != 0 {
		q.and("r.seq >= ?", f.From)
	}
	if f.Kind != "" {
		q.and("r.kind = ?", f.Kind)
	}
	return q
}

const (
	allButData   = "r.seq, r.time, r.kind, r.tenant, r.sandbox, r.call, r.status, r.prev, r.sig, r.body"
	columns      = allButData + ", r.data"
	selectBrief  = "SELECT " + allButData + ", NULL"
	resultOf     = "SELECT 1 FROM records e INDEXED BY by_call WHERE e.call = r.call AND e.call <> '' AND e.kind = '" + KindResult + "'"
	isUnfinished = "r.kind = '" + KindCall + "' AND NOT EXISTS (" + resultOf + ")"
)

// newest takes the number of records as its last argument.
func (q *query) newest() string {
	const newestFirst = " ORDER BY r.time DESC, r.seq DESC"
	return selectBrief + " FROM records r WHERE r.seq IN (SELECT r.seq" + q.from() + newestFirst + " LIMIT ?)" + newestFirst
}

// timeQuery is query for a listing by time.
func (f Filter) timeQuery() *query {
	q := f.query()
	if q.index == "" {
		q.index = "by_time"
	}
	return q
}
