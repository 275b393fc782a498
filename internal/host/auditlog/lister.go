package auditlog

import (
	"bytes"
	"database/sql"
	"errors"
	"sync"
)

// Lister pages through one log's listings. No index holds the unfinished calls,
// since keeping one would cost every run two more writes; so a Lister finds them
// once, in a pass over an index, and from then on reads only what is new.
// The zero value is ready, and it is safe for concurrent use.
type Lister struct {
	mu      sync.Mutex
	seqs    string // of the calls that were unfinished, as a JSON array
	through int64  // the last record at that time
	sig     []byte // of that record, which tells this log from one that took its place
}

// maxCatchUp is how many new records cost about as much as another pass.
const maxCatchUp = 100_000

const (
	amongSeqs = "r.seq IN (SELECT value FROM json_each(?))"

	allUnfinished = `SELECT json_group_array(seq) FROM (
		SELECT min(seq) AS seq FROM records INDEXED BY by_call WHERE call <> '' AND kind IN ('` + KindCall + `', '` + KindResult + `')
		GROUP BY call HAVING max(kind) = '` + KindCall + `')`
	stillUnfinished = `SELECT json_group_array(seq) FROM (
		SELECT r.seq FROM records r WHERE ` + amongSeqs + ` AND ` + isUnfinished + `
		UNION ALL SELECT r.seq FROM records r WHERE r.seq > ? AND ` + isUnfinished + `)`
)

// unfinished returns those calls' numbers as a JSON array. It runs within read.
func (l *Lister) unfinished(c *conn) (seqs string, err error) {
	l.mu.Lock() // before the first query, so that this transaction is no older than the last
	defer l.mu.Unlock()
	var last int64
	var lastSig, known []byte
	err = c.scan("SELECT seq, sig, (SELECT sig FROM records WHERE seq = ?) FROM records WHERE seq = (SELECT max(seq) FROM records)", []any{l.through}, &last, &lastSig, &known)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return "[]", nil
	case err != nil:
	case l.seqs != "" && bytes.Equal(known, l.sig) && last-l.through < maxCatchUp:
		err = c.scan(stillUnfinished, []any{l.seqs, l.through}, &seqs)
	default:
		err = c.scan(allUnfinished, nil, &seqs)
	}
	if err == nil {
		l.seqs, l.through, l.sig = seqs, last, lastSig
	}
	return seqs, err
}
