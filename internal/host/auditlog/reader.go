package auditlog

import (
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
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

// syncFile must never be given the database or its -shm file: closing any
// descriptor of those drops this process's SQLite locks.
func syncFile(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
