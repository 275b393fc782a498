package auditlog

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

const (
	// One transaction of a prune does at most this much, so that writers get
	// their turn. On a full disk it does less.
	pruneRecords = 2048
	pruneBytes   = 32 << 20
	vacuumPages  = 2048

	// recordOverhead is about what a record's labels, signature and index
	// entries take on disk.
	recordOverhead = 400
)

var weight = strconv.Itoa(recordOverhead) + " + octet_length(body) + coalesce(length(data), 0)"

// Retention says what a prune keeps. It removes only from the oldest end, so
// what remains is still one chain.
type Retention struct {
	Before   time.Time `json:"before,omitzero"`     // remove what is older, if set
	MaxBytes int64     `json:"max_bytes,omitempty"` // shrink the database to this, if set
	// Unverified removes records even if they are broken, which destroys the
	// evidence of it. The log notes that this was asked for.
	Unverified bool `json:"unverified,omitempty"`
}

// Pruned is what a prune did.
type Pruned struct {
	Records     int64 `json:"records"`
	BytesBefore int64 `json:"bytes_before"`
	BytesAfter  int64 `json:"bytes_after"`
}

// Prune applies keep to the log in dir and returns the space to the file
// system. Writers may carry on meanwhile, and it is safe to interrupt.
func Prune(dir string, keep Retention) (Pruned, error) {
	if _, err := os.Stat(filepath.Join(dir, dbFile)); errors.Is(err, os.ErrNotExist) {
		return Pruned{}, fmt.Errorf("%w in %s", ErrNoLog, dir)
	}
	done := Pruned{BytesBefore: diskUse(dir)}
	sweepOwners(dir)
	releaseReserve(dir)
	defer func() { _ = growReserve(dir, 0) }() // the next commit insists on it
	a, err := openAppender(dir)
	if err != nil {
		return done, explain("open", dir, err)
	}
	first := a.head.pruned.seq
	err = errors.Join(a.prune(keep), a.close())
	if err == nil {
		done.Records = a.head.pruned.seq - first
	}
	done.BytesAfter = diskUse(dir)
	return done, explain("prune", dir, err)
}

func (a *appender) prune(keep Retention) error {
	if err := a.exec("PRAGMA secure_delete = FAST; PRAGMA synchronous = NORMAL"); err != nil {
		return err
	}
	a.foldWAL()
	// Sizes are estimates, so meeting MaxBytes can take a second round.
	for newest := a.head.last.seq; ; {
		through, err := a.chooseCut(keep, newest)
		if err != nil {
			return err
		}
		if through == 0 {
			return a.vacuum()
		}
		if !keep.Unverified {
			if err := a.read(func() error { return a.checkThrough(through) }); err != nil {
				return err
			}
		}
		if err := a.removeThrough(through, keep); err != nil {
			return err
		}
	}
}

var errEnough = errors.New("enough rows")

// chooseCut returns the last record to remove, at most newest, or 0 for none.
func (a *appender) chooseCut(keep Retention, newest int64) (through int64, err error) {
	var excess float64
	if keep.MaxBytes > 0 {
		var used, total float64
		if err := a.scan("SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size", nil, &used); err != nil {
			return 0, err
		}
		if used > float64(keep.MaxBytes) {
			if err := a.scan("SELECT total("+weight+") FROM records", nil, &total); err != nil {
				return 0, err
			}
			excess = total * (1 - 0.98*float64(keep.MaxBytes)/used)
		}
	}
	err = a.each("SELECT seq, time, "+weight+" FROM records WHERE seq <= ? ORDER BY seq", []any{newest}, func(rows *sql.Rows) error {
		var seq, micros, size int64
		if err := rows.Scan(&seq, &micros, &size); err != nil {
			return err
		}
		if excess <= 0 && (keep.Before.IsZero() || micros >= keep.Before.UnixMicro()) {
			return errEnough
		}
		through, excess = seq, excess-float64(size)
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return through, err
}

// checkThrough keeps a prune from covering up a change, or from being steered
// by a forged time.
func (a *appender) checkThrough(through int64) error {
	chain, err := a.walk(Trust{Key: a.key.public()}, through, nil)
	if err != nil {
		return err
	}
	return chain.checkDeferred()
}

// removeThrough removes records in steps. The first step notes the prune in
// the chain, and each moves the signed start of the log.
func (a *appender) removeThrough(through int64, keep Retention) error {
	body, err := Marshal(struct {
		Through int64 `json:"through"`
		Retention
	}{through, keep})
	if err != nil {
		return err
	}
	entry := Entry{Kind: KindPruned, Body: body}
	note := []pending{{entry, entry.sums()}}
	return a.inSteps(pruneRecords, func(limit int) (finished bool, err error) {
		err = a.update(func(head *Checkpoint) error {
			cut, err := a.nextCut(through, limit)
			finished = cut.seq == 0
			if finished || err != nil {
				return err
			}
			if keep.Unverified {
				if cut, err = a.cutBeforeNext(cut.seq, head.last); err != nil {
					return err
				}
			}
			if cut.seq > head.pruned.seq {
				head.pruned = cut
			}
			if err := a.exec("DELETE FROM records WHERE seq <= ?", cut.seq); err != nil {
				return err
			}
			return a.insert(head, note)
		})
		if err == nil {
			note = nil
		}
		return finished, err
	})
}

// nextCut returns the last of the records that one step removes.
func (a *appender) nextCut(through int64, limit int) (cut point, err error) {
	var seq int64
	if err := a.scan(`SELECT coalesce(max(seq), 0) FROM (
		SELECT seq, sum(size) OVER (ORDER BY seq) - size AS earlier
		FROM (SELECT seq, `+weight+` AS size FROM records WHERE seq <= ? ORDER BY seq LIMIT ?)
	) WHERE earlier < ?`, []any{through, limit, pruneBytes}, &seq); err != nil {
		return cut, err
	}
	err = a.records("SELECT "+columns+" FROM records r WHERE r.seq = ?", []any{seq}, func(r *Record) error {
		cut = point{r.Seq, link(r.digest(r.sums()), r.Sig)}
		return nil
	})
	return cut, err
}

// cutBeforeNext returns the place that the first record after seq builds on,
// since the link of a record that was edited leads nowhere.
func (a *appender) cutBeforeNext(seq int64, last point) (point, error) {
	var prev []byte
	err := a.scan("SELECT seq, prev FROM records WHERE seq > ? ORDER BY seq LIMIT 1", []any{seq}, &seq, &prev)
	if errors.Is(err, sql.ErrNoRows) {
		return point{max(seq, last.seq), last.link}, nil
	}
	cut := point{seq: seq - 1}
	copy(cut.link[:], prev)
	return cut, err
}

// vacuum gives free pages back to the file system.
func (a *appender) vacuum() error {
	before := -1
	return a.inSteps(vacuumPages, func(limit int) (bool, error) {
		var free int
		if err := a.scan("PRAGMA freelist_count", nil, &free); err != nil || free == 0 || free == before {
			return true, err
		}
		err := a.write(func() error {
			return a.each(fmt.Sprintf("PRAGMA incremental_vacuum(%d)", limit), nil, func(*sql.Rows) error { return nil })
		})
		if err == nil {
			before = free
		}
		return false, err
	})
}

// inSteps calls step until it has finished, with a smaller limit whenever the
// disk is too full for it.
func (a *appender) inSteps(limit int, step func(limit int) (finished bool, err error)) error {
	for {
		finished, err := step(limit)
		if isFull(err) {
			releaseReserve(a.dir) // a writer may have made it again
		}
		a.foldWAL()
		switch {
		case isFull(err) && limit > 1:
			limit /= 2
		case finished || err != nil:
			return err
		}
		time.Sleep(4 * time.Millisecond) // longer than a waiting writer sleeps
	}
}

// foldWAL moves the write-ahead log into the database and empties it. If a
// reader or a full disk is in the way, a later commit does it.
func (a *appender) foldWAL() { _ = a.exec("PRAGMA wal_checkpoint(TRUNCATE)") }

func diskUse(dir string) int64 { return fileSize(dir, dbFile) + fileSize(dir, walFile) }
