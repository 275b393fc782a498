package auditlog

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sable/sable/internal/fault"
)

// ErrNoLog reports a folder in which nothing has been recorded.
var ErrNoLog = errors.New("there is no audit log")

// Unfinished is the status of a call with no result: it is still running, or
// its owner died.
const Unfinished = "unfinished"

// Reader reads a log without blocking its writers. It is not safe for
// concurrent use.
type Reader struct{ c *conn }

// OpenReader opens the log in dir, migrating it if it is from an earlier release.
func OpenReader(dir string) (*Reader, error) {
	if _, err := os.Stat(filepath.Join(dir, dbFile)); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w in %s", ErrNoLog, dir)
	}
	c, err := connect(dir, "ro")
	if err != nil {
		return nil, explain("open", dir, err)
	}
	if version, err := c.version(); err == nil && version == len(migrations) {
		return &Reader{c}, nil
	}
	// The log is old, or its creator was killed. Anything else fails again here.
	c.close()
	if c, err = create(dir); err != nil {
		return nil, explain("open", dir, err)
	}
	return &Reader{c}, nil
}

// Close releases the log.
func (r *Reader) Close() error { return r.c.close() }

// Key returns the public half of the key beside the log.
func (r *Reader) Key() (PublicKey, error) { return HostKey(r.c.dir) }

// Checkpoint returns the log's head, after putting what it covers on the disk:
// a loss of power must not look like a cut tail.
func (r *Reader) Checkpoint() (Checkpoint, error) {
	head, err := r.c.checkedHead()
	if err == nil {
		if err = syncFile(filepath.Join(r.c.dir, walFile)); errors.Is(err, fs.ErrNotExist) {
			err = nil
		}
	}
	return head, explain("read", r.c.dir, err)
}

func (c *conn) checkedHead() (Checkpoint, error) {
	text, err := c.storedHead()
	if err != nil {
		return Checkpoint{}, err
	}
	head, ok := decodeCheckpoint(text)
	if !ok || !head.valid() {
		return head, &Broken{Reason: "the log's signed head was edited or removed"}
	}
	return head, nil
}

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

func (c *conn) records(query string, args []any, fn func(*Record) error) error {
	return c.each(query, args, func(rows *sql.Rows) error {
		var r Record
		var micros int64
		if err := rows.Scan(&r.Seq, &micros, &r.Kind, &r.Tenant, &r.Sandbox, &r.Call, &r.Status, &r.Prev, &r.Sig, (*[]byte)(&r.Body), &r.Data); err != nil {
			return &Broken{Seq: r.Seq, Reason: "cannot be read"}
		}
		r.Time = time.UnixMicro(micros).UTC()
		return fn(&r)
	})
}

// Records calls fn for each record that f selects, oldest first, until fn
// fails. fn may keep the record, and may use r.
func (r *Reader) Records(f Filter, fn func(*Record) error) error {
	q := f.query()
	switch {
	case f.Status == "":
	case f.Status == Unfinished:
		q.and("r.call <> '' AND NOT EXISTS (" + resultOf + ")")
	case q.index == "":
		q.index = "by_call"
		q.and("r.call <> '' AND r.call IN (SELECT call FROM records INDEXED BY by_status WHERE status = ? AND status <> '')", f.Status)
	default:
		q.and("EXISTS ("+resultOf+" AND e.status = ?)", f.Status)
	}
	from := q.from()
	if q.index != "" {
		// Sort the numbers only; the records may be large.
		from = " FROM records r WHERE r.seq IN (SELECT r.seq" + from + ")"
	}
	var fnErr error
	err := r.c.records("SELECT "+columns+from+" ORDER BY r.seq", q.args, func(rec *Record) error {
		fnErr = fn(rec)
		return fnErr
	})
	if fnErr != nil {
		return fnErr
	}
	return explain("read", r.c.dir, err)
}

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
				return fault.Invalidf("the audit log has no record %d to page from; start again from the newest", before)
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

// Find returns a filter for the one call or sandbox whose id starts with prefix.
func (r *Reader) Find(prefix string) (Filter, error) {
	switch found, err := r.Matches("", prefix); {
	case err != nil:
		return Filter{}, err
	case len(found) == 0:
		return Filter{}, fault.Invalidf("the audit log has no call or sandbox %q; `sable audit ls` lists them", prefix)
	case len(found) > 1:
		return Filter{}, fault.Invalidf("more than one id starts with %q; give more of it", prefix)
	case found[0].Call != "":
		return Filter{Call: found[0].Call}, nil
	default:
		return Filter{Sandbox: found[0].Sandbox}, nil
	}
}

// Matches returns the sandbox, or the call with its sandbox, whose id is prefix,
// or else some of those that start with it: more than one if there are. Unless
// tenant is "", it passes over the ids of others, at the cost of a seek for each.
func (r *Reader) Matches(tenant, prefix string) (found []Filter, err error) {
	for _, column := range []string{"call", "sandbox"} {
		for from, n := prefix, 0; n < 2; {
			var id, owner, sandbox string
			if err := r.c.scan(seekQuery(column), []any{from, prefix + "\U0010ffff"}, &id, &owner, &sandbox); errors.Is(err, sql.ErrNoRows) {
				break
			} else if err != nil {
				return nil, explain("read", r.c.dir, err)
			}
			if from = id + "\x01"; tenant != "" && owner != tenant { // no id holds a control character
				continue
			}
			f := Filter{Sandbox: sandbox}
			if column == "call" {
				f.Call = id
			}
			if id == prefix {
				return []Filter{f}, nil
			}
			found, n = append(found, f), n+1
		}
	}
	return found, nil
}

func seekQuery(column string) string {
	return fmt.Sprintf("SELECT %[1]s, tenant, sandbox FROM records INDEXED BY by_%[1]s WHERE %[1]s >= ? AND %[1]s < ? AND %[1]s <> '' ORDER BY %[1]s LIMIT 1", column)
}
