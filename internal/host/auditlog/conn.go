package auditlog

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/sable/sable/internal/base/errdefs"
	"github.com/sable/sable/internal/base/retry"
	"github.com/sable/sable/internal/base/statedir"
)

// The files of a log's folder.
const (
	dbFile      = "audit.db"
	walFile     = dbFile + "-wal"
	keyFile     = "key"
	reserveFile = "reserve"
)

// Dir returns the folder of this user's log, which need not exist.
func Dir() (string, error) {
	home, err := statedir.Home()
	return filepath.Join(home, "audit"), err
}

// lockTimeout bounds the wait for another process's lock.
var lockTimeout = 30 * time.Second

// conn is one SQLite connection. It is not safe for concurrent use.
type conn struct {
	dir   string
	db    *sql.DB
	sql   *sql.Conn
	stmts map[string]*sql.Stmt
}

// connect opens the database in dir with one of SQLite's modes: ro, rw or rwc.
func connect(dir, mode string) (*conn, error) {
	path, err := filepath.Abs(filepath.Join(dir, dbFile))
	if err != nil {
		return nil, err
	}
	// SQLite's own wait backs off to 100 ms, which would let a busy server
	// starve a short run. It gets 3 ms at a time, and whileBusy does the rest.
	uri := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"),
		RawQuery: "mode=" + mode + "&_pragma=busy_timeout(3)",
	}
	return dial(dir, uri.String())
}

func dial(dir, dsn string) (*conn, error) {
	db, err := sql.Open("sqlite", dsn)
	if err != nil {
		return nil, err
	}
	c := &conn{dir: dir, db: db, stmts: map[string]*sql.Stmt{}}
	if err := whileBusy(func() (err error) { c.sql, err = db.Conn(context.Background()); return err }); err != nil {
		db.Close()
		return nil, err
	}
	return c, nil
}

// create opens the database for writing, making it and its folder if need be.
func create(dir string) (*conn, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if hasModes && info.Mode().Perm()&0o002 != 0 {
		return nil, errdefs.Unavailablef("the audit folder %s is writable by every user; run chmod 700 on it", dir)
	}
	c, err := connect(dir, "rwc")
	if err != nil {
		return nil, err
	}
	// SQLite has made an empty file by now, and gives its other files the same mode.
	path := filepath.Join(dir, dbFile)
	info, err := os.Stat(path)
	if err == nil && hasModes && info.Mode().Perm()&0o077 != 0 {
		err = os.Chmod(path, 0o600)
	}
	if err == nil {
		err = c.migrate()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

func (c *conn) close() error {
	for _, stmt := range c.stmts {
		stmt.Close()
	}
	return errors.Join(c.sql.Close(), c.db.Close())
}

// closeQuickly closes c and leaves the write-ahead log for a later commit to
// fold in. Folding it in at every close, and starting a new one at every open,
// costs a short run four syncs. SQLite does that when the last connection
// closes and can write, so a read-only one is made to be the last.
func (c *conn) closeQuickly() error {
	if last, err := connect(c.dir, "ro"); err == nil {
		_, _ = last.version() // takes the lock that marks a connection as present
		defer last.close()
	}
	return c.close()
}

func (c *conn) exec(query string, args ...any) error {
	return whileBusy(func() error {
		_, err := c.sql.ExecContext(context.Background(), query, args...)
		return err
	})
}

// prepared compiles query once for the life of c.
func (c *conn) prepared(query string) (*sql.Stmt, error) {
	if stmt := c.stmts[query]; stmt != nil {
		return stmt, nil
	}
	stmt, err := c.sql.PrepareContext(context.Background(), query)
	if err == nil {
		c.stmts[query] = stmt
	}
	return stmt, err
}

// run is exec for a statement that is used often.
func (c *conn) run(query string, args ...any) error {
	return whileBusy(func() error {
		stmt, err := c.prepared(query)
		if err == nil {
			_, err = stmt.Exec(args...)
		}
		return err
	})
}

// scan reads the first row of a query.
func (c *conn) scan(query string, args []any, dest ...any) error {
	return whileBusy(func() error {
		stmt, err := c.prepared(query)
		if err != nil {
			return err
		}
		return stmt.QueryRow(args...).Scan(dest...)
	})
}

// each calls fn for every row of a query.
func (c *conn) each(query string, args []any, fn func(*sql.Rows) error) error {
	var rows *sql.Rows
	err := whileBusy(func() (err error) {
		rows, err = c.sql.QueryContext(context.Background(), query, args...)
		return err
	})
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := fn(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// write runs fn in a transaction that excludes every other writer.
func (c *conn) write(fn func() error) error { return c.transact("BEGIN IMMEDIATE", fn) }

// read runs fn in a transaction, so that it sees the log at one moment.
func (c *conn) read(fn func() error) error { return c.transact("BEGIN", fn) }

func (c *conn) transact(begin string, fn func() error) error {
	if err := c.run(begin); err != nil {
		return err
	}
	err := fn()
	if err == nil {
		err = c.run("COMMIT")
	}
	if err != nil {
		_ = c.exec("ROLLBACK") // fails when the error itself has rolled back
	}
	return err
}

// whileBusy repeats fn for as long as the log is locked. Some conflicts skip SQLite's own wait.
func whileBusy(fn func() error) error {
	busy := func(err error) bool { return code(err) == sqlite3.SQLITE_BUSY }
	return retry.Policy{First: 200 * time.Microsecond, For: lockTimeout}.While(context.Background(), busy, fn)
}

// code returns SQLite's primary result code for err, or 0.
func code(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

func isDamaged(err error) bool {
	return code(err) == sqlite3.SQLITE_CORRUPT || code(err) == sqlite3.SQLITE_NOTADB
}

func isFull(err error) bool {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() == sqlite3.SQLITE_FULL || e.Code() == sqlite3.SQLITE_IOERR_SHMSIZE
	}
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// explain adds the remedy to an error of SQLite or of the file system.
func explain(verb, dir string, err error) error {
	_, isPath := errors.AsType[*fs.PathError](err)
	if errors.Is(err, errdefs.ErrUnavailable) || code(err) == 0 && !isPath {
		return err
	}
	remedy := "check that the folder is yours and that its disk can be written"
	switch {
	case isFull(err):
		return statedir.Full(fmt.Errorf("cannot %s the audit log in %s: %w; free some space, or run `sable audit prune`", verb, dir, err))
	case isDamaged(err), code(err) == sqlite3.SQLITE_CONSTRAINT:
		remedy = "restore the folder, or move it aside to start a new log"
	case code(err) == sqlite3.SQLITE_BUSY:
		remedy = fmt.Sprintf("another process has held its lock for %s; resume or end that process", lockTimeout)
	}
	return errdefs.Unavailablef("cannot %s the audit log in %s: %w; %s", verb, dir, err, remedy)
}
