package auditlog

import (
	"bytes"
	"database/sql"
	"errors"
	"time"

	"github.com/sable/sable/internal/base/errdefs"
)

// appender is a connection that can extend the chain.
type appender struct {
	*conn
	key privateKey

	// The head as this connection last wrote or checked it.
	head     Checkpoint
	headText string
}

// pending is an entry that is ready for its place in the chain.
type pending struct {
	Entry
	sums sums
}

func openAppender(dir string) (*appender, error) {
	c, err := create(dir)
	if err != nil {
		return nil, err
	}
	a := &appender{conn: c}
	if a.key, err = loadKey(dir); err == nil {
		err = a.loadHead()
	}
	if err != nil {
		c.close()
		return nil, err
	}
	return a, nil
}

// storedHead returns the text of the log's own checkpoint, or "".
func (c *conn) storedHead() (string, error) {
	var text string
	err := c.scan("SELECT checkpoint FROM head", nil, &text)
	if errors.Is(err, sql.ErrNoRows) {
		return "", nil
	}
	return text, err
}

// loadHead refuses a head that the key did not sign. Building on one would
// put a good signature on a cut log.
func (a *appender) loadHead() error {
	text, err := a.storedHead()
	if err != nil || text != "" && text == a.headText {
		return err
	}
	// Ed25519 is deterministic, and signing again costs less than verifying.
	head, ok := decodeCheckpoint(text)
	if !ok || !bytes.Equal(head.sig, a.key.sign(head.digest())) {
		return errdefs.Unavailablef("the head of the audit log in %s was not signed by the key beside it; restore the folder, or move it aside to start a new log", a.dir)
	}
	a.head, a.headText = head, text
	return nil
}

// update runs fn under the write lock, and stores the head as fn leaves it.
func (a *appender) update(fn func(head *Checkpoint) error) error {
	return a.write(func() error {
		// A later release may have migrated the log since it was opened.
		if _, err := a.version(); err != nil {
			return err
		}
		if err := a.loadHead(); err != nil {
			return err
		}
		head := a.head
		if err := fn(&head); err != nil {
			return err
		}
		head.sig = a.key.sign(head.digest())
		a.head, a.headText = head, head.String()
		return a.run("UPDATE head SET checkpoint = ?", a.headText)
	})
}

// insert adds entries after head and advances it. It runs within update.
func (a *appender) insert(head *Checkpoint, entries []pending) error {
	for _, e := range entries {
		r := Record{Entry: e.Entry, Seq: head.last.seq + 1, Prev: head.last.link[:]}
		if r.Time.IsZero() {
			r.Time = now()
		}
		digest := r.digest(e.sums)
		r.Sig = a.key.sign(digest)
		var data any
		if len(r.Data) > 0 {
			data = r.Data
		}
		if err := a.run("INSERT INTO records (seq, time, kind, tenant, sandbox, call, status, prev, sig, body, data) VALUES (?,?,?,?,?,?,?,?,?,?,?)",
			r.Seq, r.Time.UnixMicro(), r.Kind, r.Tenant, r.Sandbox, r.Call, r.Status, r.Prev, r.Sig, string(r.Body), data); err != nil {
			return err
		}
		head.last = point{r.Seq, link(digest, r.Sig)}
	}
	return nil
}

var now = time.Now
