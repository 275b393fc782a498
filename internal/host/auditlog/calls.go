package auditlog

import (
	"database/sql"
	"errors"

	"github.com/sable/sable/internal/base/errdefs"
)

// Call is a call's first record and its result, without their data. Start is
// nil if it has been pruned, and End if the call is unfinished.
type Call struct{ Start, End *Record }

// Last is the record by which c is filtered, ordered and paged.
func (c Call) Last() *Record {
	if c.End != nil {
		return c.End
	}
	return c.Start
}

// Calls returns at most limit calls, newest first. For the next page, pass
// the Seq of the final call's Last record as before; 0 starts at the newest.
func (r *Reader) Calls(f Filter, before int64, limit int) ([]Call, error) {
	var calls []Call
	err := r.c.read(func() error {
		q := f.callQuery()
		if before != 0 {
			var micros int64
			if err := r.c.scan("SELECT time FROM records WHERE seq = ?", []any{before}, &micros); errors.Is(err, sql.ErrNoRows) {
				return errdefs.Invalidf("the audit log has no record %d to page from; start again from the newest", before)
			} else if err != nil {
				return err
			}
			q.and("r.time <= ? AND (r.time < ? OR r.seq < ?)", micros, micros, before)
		}
		return r.calls(q, limit, func(c Call) error {
			calls = append(calls, c)
			return nil
		})
	})
	return calls, explain("read", r.c.dir, err)
}

// calls calls fn for the newest records that q selects, each result with its call's start.
func (r *Reader) calls(q *query, limit int, fn func(Call) error) error {
	return r.c.records(q.newest(), append(q.args, limit), func(last *Record) error {
		if last.Kind != KindResult {
			return fn(Call{Start: last})
		}
		c := Call{End: last}
		start := Filter{Call: last.Call, Kind: KindCall}.query()
		err := r.c.records(selectBrief+start.from(), start.args, func(first *Record) error {
			c.Start = first
			return nil
		})
		if err != nil {
			return err
		}
		return fn(c)
	})
}

func (f Filter) callQuery() *query {
	const ended = "r.kind = '" + KindResult + "'"
	q := f.timeQuery()
	switch f.Status {
	case "":
		q.and("(" + ended + " OR " + isUnfinished + ")")
	case Unfinished:
		q.and(isUnfinished)
	default:
		q.and("r.status = ? AND r.status <> ''", f.Status)
		if f.Sandbox == "" && f.Call == "" {
			q.index = "by_status"
		}
	}
	return q
}
