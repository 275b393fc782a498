package auditlog

import (
	"database/sql"
	"errors"
	"math"
	"time"
)

// A page is searched for one window of index entries at a time, so that its
// work is bounded however large the log is and however little of it matches.
var (
	windowEntries  = 1024
	windowsPerPage = 32
)

// Cursor is a place in a listing. It stands for the records before Time, and
// those at Time that come before Seq. The zero value stands for all.
type Cursor struct {
	Time time.Time
	Seq  int64
}

// Browse calls fn for at most limit calls, newest first, or if f.Kind is set for
// records of that kind, each as a Call's Start. It returns where to go on, or nil
// at the end. Unlike Calls it may stop early, even before it has found anything.
func (l *Lister) Browse(r *Reader, f Filter, at Cursor, limit int, fn func(Call)) (next *Cursor, err error) {
	err = r.c.read(func() error {
		var among string
		if f.Status == Unfinished {
			if among, err = l.unfinished(r.c); err != nil {
				return err
			}
		}
		for range windowsPerPage {
			window, last, err := r.window(f, at)
			if err != nil {
				return err
			}
			err = r.calls(window.browseQuery(at, among), limit+1, func(c Call) error {
				limit--
				if limit < 0 {
					return errEnough
				}
				at = Cursor{c.Last().Time, c.Last().Seq}
				fn(c)
				return nil
			})
			if errors.Is(err, errEnough) {
				break
			} else if err != nil || last {
				return err
			}
			at = Cursor{Time: window.Since}
		}
		next = &at
		return nil
	})
	return next, explain("read", r.c.dir, err)
}

// window narrows f to the next stretch of time, and says whether no other follows.
func (r *Reader) window(f Filter, at Cursor) (_ Filter, last bool, err error) {
	end := at.Time
	if at.Seq != 0 {
		end = end.Add(time.Microsecond)
	}
	if !at.Time.IsZero() && (f.Until.IsZero() || end.Before(f.Until)) {
		f.Until = end
	}
	if f.Status != "" { // those calls are found without passing over other records
		return f, true, nil
	}
	var micros int64
	text, args := f.floorQuery()
	if err := r.c.scan(text, args, &micros); err != nil {
		if errors.Is(err, sql.ErrNoRows) {
			err = nil
		}
		return f, true, err
	}
	f.Since = time.UnixMicro(micros).UTC()
	return f, false, nil
}

// floorQuery finds the time that lies one window back. It sees only the
// tenant's own records, since that time goes out in a Cursor.
func (f Filter) floorQuery() (string, []any) {
	q := Filter{Tenant: f.Tenant, Since: f.Since, Until: f.Until}.timeQuery()
	return "SELECT r.time" + q.from() + " ORDER BY r.time DESC LIMIT 1 OFFSET ?", append(q.args, windowEntries)
}

// browseQuery takes the numbers of the unfinished calls, if f asks for those.
func (f Filter) browseQuery(at Cursor, unfinished string) *query {
	q := f.timeQuery()
	if f.Status == Unfinished {
		q.index = noIndex
		q.and(amongSeqs, unfinished)
	} else if f.Kind == "" {
		q = f.callQuery()
	}
	if at.Seq != 0 {
		q.and("(r.time < ? OR r.seq < ?)", at.Time.UnixMicro(), at.Seq)
	}
	return q
}

// ofSandbox selects a sandbox's records in an index that has them in order.
const ofSandbox = " FROM records r INDEXED BY by_sandbox WHERE r.sandbox = ?"

const (
	timelineQuery = "SELECT " + columns + ofSandbox + " AND r.seq >= ? ORDER BY r.seq"
	backQuery     = "SELECT r.seq, r.kind, octet_length(r.body) + coalesce(octet_length(r.data), 0)" + ofSandbox + " AND r.seq < ? ORDER BY r.seq DESC"
	startQuery    = "SELECT coalesce(min(seq), 0) FROM records INDEXED BY by_call WHERE call = ? AND call <> '' AND kind = '" + KindCall + "'"
)

// Timeline calls fn for a sandbox's records, from that Seq on, while it returns
// true. It reads no further than that, however many the sandbox has.
func (r *Reader) Timeline(sandbox string, from int64, fn func(*Record) bool) error {
	err := r.c.records(timelineQuery, []any{sandbox, from}, func(rec *Record) error {
		if !fn(rec) {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return explain("read", r.c.dir, err)
}

// Back is Timeline in reverse, for the records before that Seq, or for 0 from the last.
// It gives the size of a record's body and data, which it does not read.
func (r *Reader) Back(sandbox string, before int64, fn func(seq int64, kind string, size int) bool) error {
	if before == 0 {
		before = math.MaxInt64
	}
	err := r.c.each(backQuery, []any{sandbox, before}, func(rows *sql.Rows) error {
		var seq int64
		var kind string
		var size int
		err := rows.Scan(&seq, &kind, &size)
		if err == nil && !fn(seq, kind, size) {
			return errEnough
		}
		return err
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return explain("read", r.c.dir, err)
}

// Start returns the Seq of a call's first record, or 0 if that has been pruned.
func (r *Reader) Start(call string) (seq int64, err error) {
	err = r.c.scan(startQuery, []any{call}, &seq)
	return seq, explain("read", r.c.dir, err)
}

const nextTenantQuery = "SELECT coalesce(min(tenant), '') FROM records INDEXED BY by_tenant WHERE tenant > ? AND tenant <> ''"

// Tenants returns the first limit of those that have records, by name, at the cost of a seek for each.
func (r *Reader) Tenants(limit int) ([]string, error) {
	tenants := []string{}
	for name := ""; len(tenants) < limit; tenants = append(tenants, name) {
		if err := r.c.scan(nextTenantQuery, []any{name}, &name); err != nil || name == "" {
			return tenants, explain("read", r.c.dir, err)
		}
	}
	return tenants, nil
}
